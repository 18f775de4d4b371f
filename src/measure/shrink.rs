//! The smallest subset under which an experiment still succeeds, and why each member stays.

/// What one trial showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trial<W> {
    Passed,
    /// With whatever describes the failure.
    Failed(W),
}

/// What is left after [`shrink`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shrunk<T, W> {
    /// Each item, with the failure seen when it alone was taken from this set.
    pub needed: Vec<(T, W)>,
    /// Whether the set passed one last trial. If not, the experiment is flaky.
    pub confirmed: bool,
}

/// Drops from `items`, which pass together, all that `trial` passes without.
///
/// Items that are not `likely` to be needed are tried first, all at once: a good hint saves trials
/// and a wrong one costs only time. Of items that substitute for each other, the unlikely go
/// first, then the earlier. An item stays only after failing twice, so one chance failure keeps
/// nothing. An error from `trial`, such as an interrupt, ends the search.
pub fn shrink<T: Clone, W, E>(
    items: impl IntoIterator<Item = T>,
    likely: impl Fn(&T) -> bool,
    mut trial: impl FnMut(&[T]) -> Result<Trial<W>, E>,
) -> Result<Shrunk<T, W>, E> {
    let (mut kept, mut unlikely): (Vec<T>, Vec<T>) = items.into_iter().partition(likely);
    let first_stride = unlikely.len().max(1);
    unlikely.append(&mut kept);
    let kept = gallop(unlikely, first_stride, &mut trial)?;
    let needed = witness(kept, &mut trial)?;
    let set: Vec<T> = needed.iter().map(|(item, _)| item.clone()).collect();
    let confirmed = matches!(trial(&set)?, Trial::Passed);
    Ok(Shrunk { needed, confirmed })
}

/// Drops runs of items, doubling the run after a pass and halving it after a failure. That takes
/// about n trials when all n are needed, and 2k·log(n/k) when only k are.
fn gallop<T: Clone, W, E>(
    mut kept: Vec<T>,
    mut stride: usize,
    trial: &mut impl FnMut(&[T]) -> Result<Trial<W>, E>,
) -> Result<Vec<T>, E> {
    let (mut start, mut passed_last) = (0, false);
    while start < kept.len() {
        stride = stride.min(kept.len() - start);
        let rest = [&kept[..start], &kept[start + stride..]].concat();
        let passed = matches!(trial(&rest)?, Trial::Passed);
        match (passed, stride) {
            (true, _) => {
                kept = rest;
                // After a failure a needed item is near, and a longer run would only meet it.
                stride = if passed_last {
                    stride * 2
                } else {
                    stride.div_ceil(2)
                };
            }
            (false, 1) => start += 1,
            (false, _) => stride /= 2,
        }
        passed_last = passed;
    }
    Ok(kept)
}

/// Takes each item away from the final set, and starts over whenever one proves spare.
fn witness<T: Clone, W, E>(
    mut kept: Vec<T>,
    trial: &mut impl FnMut(&[T]) -> Result<Trial<W>, E>,
) -> Result<Vec<(T, W)>, E> {
    let mut witnesses = Vec::new();
    while witnesses.len() < kept.len() {
        let mut rest = kept.clone();
        rest.remove(witnesses.len());
        match trial(&rest)? {
            Trial::Failed(witness) => witnesses.push(witness),
            Trial::Passed => {
                kept = rest;
                witnesses.clear();
            }
        }
    }
    Ok(kept.into_iter().zip(witnesses).collect())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use proptest::prelude::*;

    use super::*;

    /// Shrinks `0..size`, and counts the trials. A witness is the set that failed.
    fn run(
        size: u8,
        likely: impl Fn(&u8) -> bool,
        mut passes: impl FnMut(&[u8]) -> bool,
    ) -> (Shrunk<u8, Vec<u8>>, usize) {
        let mut trials = 0;
        let Ok(shrunk) = shrink(0..size, likely, |set| {
            trials += 1;
            Ok::<_, Infallible>(match passes(set) {
                true => Trial::Passed,
                false => Trial::Failed(set.to_vec()),
            })
        });
        (shrunk, trials)
    }

    fn items(shrunk: &Shrunk<u8, Vec<u8>>) -> Vec<u8> {
        shrunk.needed.iter().map(|(item, _)| *item).collect()
    }

    proptest! {
        /// Each need is met by any one of a few items.
        #[test]
        fn the_result_passes_and_each_witness_lacks_only_its_item(
            needs in prop::collection::vec(prop::collection::vec(0..30u8, 1..4), 0..10),
            hint in any::<u32>(),
        ) {
            let passes = |set: &[u8]| needs.iter().all(|any| any.iter().any(|i| set.contains(i)));
            let (shrunk, _) = run(30, |item| hint >> item & 1 == 1, passes);
            let set = items(&shrunk);
            prop_assert!(shrunk.confirmed && passes(&set));
            for (item, witness) in &shrunk.needed {
                let others: Vec<u8> = set.iter().copied().filter(|i| i != item).collect();
                prop_assert_eq!(witness, &others);
                prop_assert!(!passes(&others));
            }
        }
    }

    #[test]
    fn few_needs_take_few_trials_and_a_hint_fewer() {
        let passes = |set: &[u8]| set.contains(&17) && set.contains(&150);
        let (blind, blind_trials) = run(200, |_| false, passes);
        let (hinted, hinted_trials) = run(200, |item| [17, 150].contains(item), passes);
        assert_eq!(
            (items(&blind), items(&hinted)),
            (vec![17, 150], vec![17, 150])
        );
        assert!(blind_trials < 45, "{blind_trials}");
        assert!(hinted_trials < 10, "{hinted_trials}");
    }

    #[test]
    fn of_two_substitutes_the_likely_or_the_later_stays() {
        let passes = |set: &[u8]| set.contains(&1) || set.contains(&3);
        assert_eq!(items(&run(5, |_| false, passes).0), [3]);
        assert_eq!(items(&run(5, |item| *item == 1, passes).0), [1]);
    }

    #[test]
    fn one_chance_failure_keeps_nothing() {
        for unlucky in 1..8 {
            let mut turn = 0;
            let (shrunk, _) = run(
                4,
                |_| true,
                |set| {
                    turn += 1;
                    turn != unlucky && set.contains(&2)
                },
            );
            assert_eq!(items(&shrunk), [2], "trial {unlucky} failed by chance");
        }
    }

    #[test]
    fn a_chance_pass_is_not_confirmed() {
        let mut first = true;
        let (shrunk, _) = run(
            3,
            |_| false,
            |set| std::mem::take(&mut first) || set.contains(&0),
        );
        assert!(!shrunk.confirmed);
    }
}
