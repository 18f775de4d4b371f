//! `sbgen run`
