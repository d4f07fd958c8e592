//! A measurement that was repeated over several rounds.

use std::fmt;

#[derive(Clone, Default)]
pub(crate) struct Figure(pub(crate) Vec<f64>);

impl Figure {
    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
    }

    /// Divides round by round, so that a slow spell of the machine affects both sides.
    pub(crate) fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect()
    }
}

impl FromIterator<f64> for Figure {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        Self(values.into_iter().collect())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let (median, all) = (self.median(), || self.0.iter().copied());
        let (least, most) = (all().fold(median, f64::min), all().fold(median, f64::max));
        let digits = [100.0, 10.0, 0.1].iter().filter(|&&size| median.abs() < size).count();
        write!(f, "{median:.digits$} ({least:.digits$}–{most:.digits$})")
    }
}

/// Prints two figures and their ratio.
pub(crate) fn compare(title: &str, [(a_name, a), (b_name, b)]: [(&str, &Figure); 2]) {
    println!("\n{title}\n  {a_name}: {a}\n  {b_name}: {b}\n  ratio: {}", a.over(b));
}
