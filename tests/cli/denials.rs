//! `sbgen denials`
