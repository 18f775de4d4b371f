//! The flags that load an SBPL file.
