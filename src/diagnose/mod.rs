//! Explaining failures and hosts.
