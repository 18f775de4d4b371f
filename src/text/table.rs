//! Tables for the terminal and for Markdown, in which any text stays text.

use super::{backslash_escaped, printable};

/// A piece of a report. Pieces are set apart by an empty line.
pub enum Block {
    /// One line, which is escaped for the format.
    Text(String),
    Table(Table),
    /// Whole lines that are laid out and escaped already.
    Formatted(String),
}

/// Rows under a header. A cell is a list of lines; line breaks inside one are spelled out.
#[derive(Clone, Debug)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<Vec<String>>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Table {
        Table {
            header: header.into_iter().map(|name| name.to_string()).collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row of one-line cells.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.tall_row(cells.into_iter().map(|cell| vec![cell.to_string()]));
    }

    /// Adds a row whose cells have any number of lines.
    pub fn tall_row(&mut self, cells: impl IntoIterator<Item = Vec<String>>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Aligned columns, wrapped to `width` if there is one.
    #[cfg(feature = "cli")]
    pub fn to_text(&self, width: Option<u16>) -> String {
        use comfy_table::{ContentArrangement, presets};

        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(
            self.header
                .iter()
                .map(|name| printable(name).to_uppercase()),
        );
        for row in &self.rows {
            table.add_row(row.iter().map(|lines| join(lines, "\n", str::to_owned)));
        }
        if let Some(width) = width {
            table.set_content_arrangement(ContentArrangement::Dynamic);
            table.set_width(width);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt() + "\n"
    }

    pub fn to_markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let header = self.header.iter().map(|name| markdown(&printable(name)));
        let mut text = line(header.collect());
        text += &line(vec!["---".to_owned(); self.header.len()]);
        for row in &self.rows {
            text += &line(
                row.iter()
                    .map(|lines| join(lines, "<br>", markdown))
                    .collect(),
            );
        }
        text
    }
}

fn join(lines: &[String], separator: &str, quote: fn(&str) -> String) -> String {
    let lines: Vec<_> = lines.iter().map(|line| quote(&printable(line))).collect();
    lines.join(separator)
}

/// `text` with Markdown's markup switched off.
pub fn markdown(text: &str) -> String {
    backslash_escaped(text, r"\`*_[]<>|&~$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_break_out_of_its_table() {
        let mut table = Table::new(["path"]);
        table.row(["a|b\n<c>\x1b"]);
        let row = r"| a\|b\\n\<c\>\\u{1b} |";
        assert_eq!(table.to_markdown(), format!("| path |\n| --- |\n{row}\n"));
        assert_eq!(table.to_text(None), "PATH\na|b\\n<c>\\u{1b}\n");
    }
}
