//! `sbgen why`
