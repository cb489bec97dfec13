/// NaN for no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

#[test]
fn median_is_the_middle_or_the_mean_of_the_two_middles() {
    assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
    assert_eq!(median([9.0, 1.0, 4.0, 2.0]), 3.0);
}
