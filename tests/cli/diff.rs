//! `sbgen diff`
