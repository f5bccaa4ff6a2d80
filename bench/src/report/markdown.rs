//! Tables that read as well in a terminal as on a page.

use super::{Report, Table, TroubleTable, number};
use crate::{figures::Figures, meter::Split, workload::Pace};

const PARTS: [&str; 9] = [
    "load",
    "order",
    "inventory",
    "payment",
    "shop",
    "postgres",
    "kafka",
    "delay",
    "others",
];

/// A heading, and a value for each row.
type Column = (String, Vec<Option<f64>>);

pub fn render(report: &Report) -> String {
    let mut text = format!(
        "# Benchmark\n\n{}\n\n- {}\n",
        report.method(),
        escape(&report.hardware)
    );
    text.extend(
        report
            .postgres
            .iter()
            .map(|postgres| format!("- PostgreSQL: {postgres}\n")),
    );
    for table in &report.workloads {
        text += &format!("\n## {}\n", table.title());
        if table.pace == Pace::Clients(0) {
            let mut columns = split(table, "", |figures| &figures.cpu_percent_of_core);
            columns.extend(split(table, " in postgres", |figures| {
                &figures.backends_percent_of_core
            }));
            text += &grid(table, "CPU, % of a core", columns);
        } else {
            text += &grid(table, "contender", speed(table));
            let mut columns = split(table, "", |figures| &figures.cpu_us_per_saga);
            columns.push(column(table, "all", |figures| {
                figures
                    .cpu_us_per_saga
                    .values()
                    .copied()
                    .reduce(|a, b| a + b)
            }));
            text += &grid(table, "CPU, µs a saga", columns);
        }
        text += &grid(
            table,
            "peak RSS, MB",
            split(table, "", |figures| &figures.peak_rss_mb),
        );
        for row in &table.rows {
            text.extend(row.void.iter().map(|why| {
                format!(
                    "\n- Void run of {}: {}\n",
                    escape(&row.contender),
                    escape(why)
                )
            }));
        }
    }
    text.extend(report.troubles.iter().map(trouble));
    text
}

fn trouble(table: &TroubleTable) -> String {
    let mut columns: Vec<Column> = Vec::new();
    for (name, _) in table.rows.iter().flat_map(|row| &row.figures) {
        if columns.iter().all(|(heading, _)| heading != name) {
            let values = table.rows.iter().map(|row| row.figure(name));
            columns.push((name.clone(), values.collect()));
        }
    }
    let labels = table.rows.iter().map(|row| row.contender.clone());
    let grid = labelled_grid(labels.collect(), "contender", columns);
    let mut text = format!("\n## {}\n{grid}\n", table.title);
    for row in &table.rows {
        text += &format!("- {}\n", escape(&row.verdict()));
    }
    text
}

fn column(table: &Table, heading: &str, value: impl Fn(&Figures) -> Option<f64>) -> Column {
    (
        heading.into(),
        table
            .rows
            .iter()
            .map(|row| row.median.as_ref().and_then(&value))
            .collect(),
    )
}

fn split(table: &Table, suffix: &str, split: fn(&Figures) -> &Split) -> Vec<Column> {
    PARTS
        .map(|part| {
            column(table, &format!("{part}{suffix}"), |figures| {
                split(figures).get(part).copied()
            })
        })
        .into()
}

fn speed(table: &Table) -> Vec<Column> {
    let mut columns = vec![
        column(table, "sagas/s", |figures| Some(figures.sagas_per_second)),
        column(table, "p50, ms", |figures| Some(figures.p50_ms)),
        column(table, "p99, ms", |figures| Some(figures.p99_ms)),
    ];
    let (headline, _) = table.headline();
    let figure = if matches!(table.pace, Pace::PerSecond(_)) {
        "p99"
    } else {
        "rate"
    };
    for peer in table
        .rows
        .iter()
        .filter(|row| row.peer && table.rows.len() > 1)
    {
        let ratio = |figures: &Figures| Some(headline(figures) / headline(peer.median.as_ref()?));
        columns.push(column(
            table,
            &format!("{figure} ÷ {}", peer.contender),
            ratio,
        ));
    }
    columns
}

fn grid(table: &Table, corner: &str, columns: Vec<Column>) -> String {
    let labels = table.rows.iter().map(|row| row.label());
    labelled_grid(labels.collect(), corner, columns)
}

/// Leaves out empty columns, and is itself empty if all are.
fn labelled_grid(labels: Vec<String>, corner: &str, mut columns: Vec<Column>) -> String {
    columns.retain(|(_, values)| values.iter().any(Option::is_some));
    if columns.is_empty() {
        return String::new();
    }
    let mut lines = vec![String::from("|"); labels.len() + 2];
    let mut add = |heading: &str, cells: Vec<String>, right: bool| {
        let cells: Vec<_> = [heading.to_owned()]
            .iter()
            .chain(&cells)
            .map(|cell| escape(cell))
            .collect();
        let width = cells
            .iter()
            .map(|cell| cell.chars().count())
            .fold(3, usize::max);
        let pad = |cell: &String| {
            if right {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        };
        let mut cells: Vec<_> = cells.iter().map(pad).collect();
        cells.insert(1, format!("{:->width$}", if right { ":" } else { "" }));
        lines
            .iter_mut()
            .zip(cells)
            .for_each(|(line, cell)| *line += &format!(" {cell} |"));
    };
    add(corner, labels, false);
    for (heading, values) in columns {
        add(
            &heading,
            values
                .into_iter()
                .map(|value| value.map(number).unwrap_or_default())
                .collect(),
            true,
        );
    }
    format!("\n{}\n", lines.join("\n"))
}

fn escape(text: &str) -> String {
    let marked = |c: char| {
        r"\|<[*`&~"
            .contains(c)
            .then_some('\\')
            .into_iter()
            .chain([c])
    };
    text.chars().flat_map(marked).collect()
}
