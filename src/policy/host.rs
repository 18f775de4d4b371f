//! Host names in a policy.
