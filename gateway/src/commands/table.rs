/// Lays out rows in columns: the first to the left, the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    // A name may hold control characters, which a terminal would obey.
    let printable = |cell: &String| -> String {
        cell.chars()
            .map(|character| {
                if character.is_control() {
                    character.escape_default().to_string()
                } else {
                    character.to_string()
                }
            })
            .collect()
    };
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(printable).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.chars().count());
            text.extend(if column == 0 {
                [cell, &padding, ""]
            } else {
                ["  ", &padding, cell]
            });
        }
        text.push('\n');
    }
    text
}
