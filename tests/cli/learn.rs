//! `sbgen learn`
