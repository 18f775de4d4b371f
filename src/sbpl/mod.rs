//! The sandbox profile language: reading it and deciding operations.
