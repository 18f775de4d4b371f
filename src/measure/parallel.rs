//! Work spread over the processors.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

/// `work` on each item, with the results in the items' order. An error stops new work.
pub fn try_map<'a, T: Sync, R: Send, E: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let next = AtomicUsize::new(0);
    let step = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let result = work(items.get(index)?);
        if result.is_err() {
            next.store(items.len(), Ordering::Relaxed);
        }
        Some((index, result))
    };
    // One more than there are processors, since a probe also waits.
    let workers = thread::available_parallelism().map_or(1, NonZero::get) + 1;
    let mut results: Vec<_> = thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| Vec::from_iter(iter::from_fn(step)));
        let workers: Vec<_> = (0..workers.min(items.len())).map(spawn).collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results
            .flat_map(|done| done.unwrap_or_else(|panic| panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_an_error_comes_through() {
        let numbers = Vec::from_iter(0..100);
        assert_eq!(try_map(&numbers, |n| Ok::<_, ()>(*n)), Ok(numbers.clone()));
        assert_eq!(
            try_map(&numbers, |n| if *n == 7 { Err(7) } else { Ok(()) }),
            Err(7)
        );
    }
}
