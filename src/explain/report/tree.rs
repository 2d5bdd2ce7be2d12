//! The top of a tree in SVG. It grows from left to right, which leaves room for words.

use super::text::{count, counted, escape, figure, shorten, width};
use crate::data::{Cuts, View};
use crate::explain::feature::Feature;
use crate::model::{Branch, Child, Covers, Ensemble, Tree};

const MOST_SPLITS: usize = 10;
const MOST_LEVELS: usize = 5;
const BRANCH_WIDTH: f64 = 150.0;
const END_WIDTH: f64 = 104.0;
const BOX_HEIGHT: f64 = 36.0;
const GAP: f64 = 46.0;
const ROW_HEIGHT: f64 = 44.0;
/// Small letters that fit in a branch's box.
const ROOM: f64 = 21.0;
/// And in the tip that appears over it.
const TIP_ROOM: f64 = 400.0;

struct Picture<'a> {
    model: &'a Ensemble,
    features: &'a [Feature<'a>],
    tree: &'a Tree,
    /// The branches that are drawn with their children.
    open: Vec<usize>,
    rows_taken: f64,
    width: f64,
    edges: String,
    boxes: String,
}

/// The picture, and how many splits it shows.
pub(super) fn draw(model: &Ensemble, features: &[Feature], tree: &Tree) -> (String, usize) {
    let (open, edges, boxes) = (best_splits(tree), String::new(), String::new());
    let mut picture = Picture { model, features, tree, open, rows_taken: 0.0, width: 0.0, edges, boxes };
    picture.place(Child::branch(0), 0.0, &tree.covers());
    let Picture { open, rows_taken, width, edges, boxes, .. } = picture;
    let (width, height) = (width + 2.0, rows_taken * ROW_HEIGHT);
    let svg = format!(
        "<svg class=\"tree\" role=\"img\" viewBox=\"-1 0 {width} {height}\" style=\"max-width:{width}px;\
         min-width:{}px\">\n{edges}{boxes}</svg>",
        (0.8 * width).round()
    );
    (svg, open.len())
}

/// Opens branches in order of gain, as training did.
fn best_splits(tree: &Tree) -> Vec<usize> {
    let (mut open, mut candidates) = (Vec::new(), vec![(0, 1)]);
    while open.len() < MOST_SPLITS
        && let Some((index, level)) = candidates.pop()
    {
        open.push(index);
        let branches = tree.branches[index].children.into_iter().filter(|it| !it.is_leaf() && level < MOST_LEVELS);
        candidates.extend(branches.map(|child| (child.index(), level + 1)));
        candidates.sort_by(|a, b| tree.branches[a.0].gain.total_cmp(&tree.branches[b.0].gain));
    }
    open
}

fn splits_under(tree: &Tree, top: Child) -> u64 {
    let (mut pending, mut splits) = (vec![top], 0);
    while let Some(node) = pending.pop() {
        if !node.is_leaf() {
            splits += 1;
            pending.extend(tree.branches[node.index()].children);
        }
    }
    splits
}

fn size(covers: &Covers, node: Child) -> String {
    let rows = covers.of(node).rows;
    if covers.counts_rows { counted(rows as u64, "row") } else { format!("cover {}", figure(rows, 3)) }
}

impl Picture<'_> {
    /// Draws a node and what is open below it, and returns the height of its middle.
    fn place(&mut self, node: Child, x: f64, covers: &Covers) -> f64 {
        if node.is_leaf() || !self.open.contains(&node.index()) {
            return self.place_end(node, x, covers);
        }
        let (branch, from) = (&self.tree.branches[node.index()], x + BRANCH_WIDTH);
        let ends = branch.children.map(|child| self.place(child, from + GAP, covers));
        let y = f64::midpoint(ends[0], ends[1]);
        let all_rows = covers.of(Child::branch(0)).rows.max(1.0);
        for ((child, end), (answer, offset)) in branch.children.into_iter().zip(ends).zip([("yes", -1.0), ("no", 1.0)])
        {
            let (thickness, bend, to) = (1.0 + 7.0 * covers.of(child).rows / all_rows, from + GAP / 2.0, from + GAP);
            self.edges += &format!(
                "<path d=\"M{from} {y}C{bend} {y} {bend} {end} {to} {end}\" stroke-width=\"{thickness:.1}\"/>\
                 <text class=\"end answer\" x=\"{}\" y=\"{}\">{answer}</text>\n",
                to - 3.0,
                end + 3.0 + 11.0 * offset
            );
        }
        let name = &self.features[branch.feature as usize].name;
        let tip = format!(
            "{name} {}. Missing values{}: {}. {}, gain {}",
            self.question(branch, TIP_ROOM),
            if branch.view == View::ZeroAsMissing { " and zeros" } else { "" },
            if branch.missing_left { "yes" } else { "no" },
            size(covers, node),
            figure(branch.gain, 3)
        );
        let lines = [shorten(name, ROOM - 2.0), self.question(branch, ROOM)];
        self.add_box("branch", 1.0, [x, y, BRANCH_WIDTH], lines, &tip);
        y
    }

    fn place_end(&mut self, node: Child, x: f64, covers: &Covers) -> f64 {
        let (cover, y) = (covers.of(node), (self.rows_taken + 0.5) * ROW_HEIGHT);
        self.rows_taken += 1.0;
        let largest = self.tree.leaves.iter().map(|leaf| leaf.value.abs()).fold(f64::MIN_POSITIVE, f64::max);
        let (side, sign) = if cover.mean < 0.0 { ("lowers", "") } else { ("raises", "+") };
        let (value, rows) = (format!("{sign}{}", figure(cover.mean, 3)), size(covers, node));
        let (class, lines, tip) = match splits_under(self.tree, node) {
            0 => (side.into(), [value.clone(), rows.clone()], format!("A leaf of {value}, with {rows}")),
            splits => {
                let tip = format!("{} over {rows}, whose mean is {value}", counted(splits, "split"));
                let more = if splits < 100 { counted(splits, "more split") } else { format!("{} more", count(splits)) };
                (format!("{side} closed"), [value, more], tip)
            }
        };
        self.add_box(&class, 0.08 + 0.42 * cover.mean.abs() / largest, [x, y, END_WIDTH], lines, &tip);
        y
    }

    fn add_box(&mut self, class: &str, opacity: f64, [x, y, width]: [f64; 3], lines: [String; 2], tip: &str) {
        self.width = self.width.max(x + width);
        let [first, second] = lines.map(|line| escape(&line));
        // The inner `svg` clips words that a wide font makes too long.
        self.boxes += &format!(
            "<g class=\"{class}\" transform=\"translate({x} {})\"><title>{}</title>\
             <rect width=\"{width}\" height=\"{BOX_HEIGHT}\" rx=\"6\" fill-opacity=\"{opacity:.2}\"/>\
             <svg width=\"{width}\" height=\"{BOX_HEIGHT}\"><text class=\"middle strong\" x=\"50%\" y=\"15\">{first}\
             </text><text class=\"middle\" x=\"50%\" y=\"29\">{second}</text></svg></g>\n",
            y - BOX_HEIGHT / 2.0,
            escape(tip)
        );
    }

    /// What is true of the values that go left, in words that fit `room`.
    fn question(&self, branch: &Branch, room: f64) -> String {
        let feature = &self.features[branch.feature as usize];
        let words = match (feature.cuts, feature.threshold(branch)) {
            (Cuts::Categories(_), _) => match self.model.left_categories(branch).as_slice() {
                [] => "is missing".into(),
                [only] => format!("is {}", feature.spell_category(only)),
                [first, rest @ ..] => {
                    let mut listed = format!("in {}", shorten(&feature.spell_category(first), room - 9.0));
                    let mut unlisted = rest.len();
                    for category in rest {
                        let longer = format!("{listed}, {}", feature.spell_category(category));
                        if width(&longer) + if unlisted > 1 { 5.0 } else { 0.0 } > room {
                            break;
                        }
                        (listed, unlisted) = (longer, unlisted - 1);
                    }
                    if unlisted == 0 { listed } else { format!("{listed} +{}", count(unlisted as u64)) }
                }
            },
            (_, None) => "is missing".into(),
            (_, Some(threshold)) if feature.value_type.name == "Boolean" => format!("is {threshold}"),
            (Cuts::Float(_), Some(threshold)) if room <= ROOM && threshold.len() > 8 => {
                let rounded = threshold.parse().ok().and_then(|it: f64| format!("{it:.5e}").parse::<f64>().ok());
                format!("≤ {}", rounded.map_or(threshold, |rounded| format!("{rounded:?}")))
            }
            (_, Some(threshold)) => format!("≤ {threshold}"),
        };
        shorten(&words, room)
    }
}
