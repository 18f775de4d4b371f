//! `sbgen doctor`
