//! A resolved policy as SBPL.
