//! `sbgen import`
