//! The headline rows as an SVG: a panel for each, with a bar for each server.

use super::number;
use crate::artifact::Row;
use crate::contenders::{FLOOR, SERVERY};

const HEADLINES: [&str; 8] =
    ["hello", "echo", "stream", "access-log", "http2", "websocket", "starlette", "fastapi"];
const PANEL_WIDTH: usize = 400;
const LINE: usize = 20;
const LONGEST_BAR: f64 = 220.0;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub fn draw(rows: &[Row], caption: &str) -> String {
    let find = |name: &&str| rows.iter().find(|row| row.workload == *name);
    let panels: Vec<_> = HEADLINES.iter().filter_map(find).map(|row| (row, bars(row))).collect();
    let panel_height = LINE * (2 + panels.iter().map(|(_, bars)| bars.len()).max().unwrap_or(0));
    let (width, height) = (2 * PANEL_WIDTH, 50 + panel_height * panels.len().div_ceil(2));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>{0}</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" fill="#59636e">{0}</text>
"##,
        escape(caption)
    );
    for (place, (row, bars)) in panels.iter().enumerate() {
        let (x, y) = (place % 2 * PANEL_WIDTH, 60 + place / 2 * panel_height);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(&row.title, bars));
    }
    svg + "</svg>\n"
}

/// Fastest first.
fn bars(row: &Row) -> Vec<(&str, f64)> {
    let servers = row.sides.iter().filter(|side| side.name != FLOOR);
    let mut bars: Vec<_> =
        servers.filter_map(|it| Some((it.name.as_str(), row.value(it)?))).collect();
    bars.sort_by(|one, other| other.1.total_cmp(&one.1));
    bars
}

fn panel(title: &str, bars: &[(&str, f64)]) -> String {
    let mut svg = format!("<text x=\"16\" font-weight=\"bold\">{}</text>\n", escape(title));
    for (place, &(name, rate)) in bars.iter().enumerate() {
        let (y, length) = (LINE * (place + 1), LONGEST_BAR * rate / bars[0].1);
        let colour = if name == SERVERY { "#d1495b" } else { "#9aa5b1" };
        svg += &format!(
            r#"<text x="104" y="{y}" text-anchor="end">{}</text><rect x="110" y="{}" width="{length:.1}" height="15" fill="{colour}"/><text x="{:.1}" y="{y}">{}</text>
"#,
            escape(name),
            y - 12,
            length + 116.0,
            number(rate)
        );
    }
    svg
}
