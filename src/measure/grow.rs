//! The grant-and-retry loop of `learn`, `why --verify` and `measure --minimize`.

use super::shrink::Trial;

/// Why [`grow`] gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The last run was denied nothing that another grant could end.
    NothingToGrant,
    OutOfRounds,
}

/// Runs `trial` with `grants` until it passes. After each failure `widen` adds what the failure
/// asks for, and says whether there was anything; that uses up one of `rounds`.
///
/// A failed result has the last failure.
pub fn grow<G, F, E>(
    grants: &mut G,
    rounds: &mut usize,
    mut trial: impl FnMut(&mut G) -> Result<Trial<F>, E>,
    mut widen: impl FnMut(&mut G, &F) -> bool,
) -> Result<Trial<(Halt, F)>, E> {
    while let Trial::Failed(failure) = trial(grants)? {
        if *rounds == 0 {
            return Ok(Trial::Failed((Halt::OutOfRounds, failure)));
        } else if !widen(grants, &failure) {
            return Ok(Trial::Failed((Halt::NothingToGrant, failure)));
        }
        *rounds -= 1;
    }
    Ok(Trial::Passed)
}
