//! `sbgen lint`
