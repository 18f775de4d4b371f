//! `sbgen templates`
