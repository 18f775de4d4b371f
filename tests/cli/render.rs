//! `sbgen render`
