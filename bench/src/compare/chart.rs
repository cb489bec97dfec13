//! Draws the results as a grid of small bar charts, one for each scenario.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::contender::Contender;
use super::metric::Metric;
use super::results::{Results, figure};

const COLUMNS: usize = 2;
const PANEL_WIDTH: u32 = 470;
const BARS_LEFT: i32 = 190;
const LONGEST_BAR: f64 = 220.0;
const FIRST_ROW: usize = 44;
const ROW_HEIGHT: usize = 21;

fn colour(contender: Contender) -> RGBColor {
    match contender {
        Contender::Gateway => RGBColor(0x09, 0x69, 0xda),
        Contender::Baseline => RGBColor(0x80, 0xcc, 0xff),
        Contender::Nginx | Contender::Haproxy => RGBColor(0x8c, 0x95, 0x9f),
        Contender::Floor => RGBColor(0xd0, 0xd7, 0xde),
    }
}

/// Where each line of panels ends. A line is as tall as its panel with the most rows.
fn line_ends(rows: &[usize]) -> Vec<u32> {
    let mut end = 0;
    let next_end = |line: &[usize]| {
        end += FIRST_ROW + ROW_HEIGHT * line.iter().max().unwrap_or(&0);
        end as u32
    };
    rows.chunks(COLUMNS).map(next_end).collect()
}

pub fn draw(path: &Path, all: &[Results]) -> Result<()> {
    let columns = all.len().min(COLUMNS) as u32;
    let mut ends = line_ends(&Vec::from_iter(
        all.iter().map(|results| results.rows.len()),
    ));
    let size = (PANEL_WIDTH * columns, ends.pop().unwrap_or(0));
    let borders: Vec<u32> = (1..columns).map(|column| PANEL_WIDTH * column).collect();
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let text = |size, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
    for (panel, results) in page.split_by_breakpoints(borders, ends).iter().zip(all) {
        let metric = results.judged_by[0];
        let better = if metric == Metric::Throughput {
            "higher"
        } else {
            "lower"
        };
        let title = format!(
            "{}: {}, {better} is better",
            results.scenario,
            metric.heading()
        );
        panel.draw_text(&title, &text(18, HPos::Left), (12, 18))?;
        let values = results.rows.iter().map(|row| row.median[&metric]);
        let largest = values.clone().fold(f64::MIN_POSITIVE, f64::max);
        for ((row, value), y) in results
            .rows
            .iter()
            .zip(values)
            .zip((FIRST_ROW as i32..).step_by(ROW_HEIGHT))
        {
            let end = BARS_LEFT + (value / largest * LONGEST_BAR) as i32;
            let bar = [(BARS_LEFT, y - 8), (end, y + 8)];
            panel.draw_text(&row.label(), &text(15, HPos::Right), (BARS_LEFT - 8, y))?;
            panel.draw(&Rectangle::new(bar, colour(row.contender).filled()))?;
            panel.draw_text(&figure(value), &text(15, HPos::Left), (end + 6, y))?;
        }
    }
    Ok(page.present()?)
}

#[test]
fn a_line_has_room_for_its_longest_panel() {
    assert_eq!(line_ends(&[4, 8, 1]), [212, 277]);
}
