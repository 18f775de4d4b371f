//! `sbgen measure`
