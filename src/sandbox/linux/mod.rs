//! The Linux back end.
