//! `sbgen check`
