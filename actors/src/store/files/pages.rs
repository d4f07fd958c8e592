//! Reads sled's tree from the pages in its log.

use std::collections::BTreeMap;
use std::io;

use super::log::{Kind, Log, Pointer, Reader};
use super::values::{VisitChunk, damaged};

const META_PAGE: u64 = 0;
const TREE_NAME: &[u8] = b"__sled__default";

/// For each page, its last whole version and then the changes to it.
pub(super) type PageTable = BTreeMap<u64, Vec<Pointer>>;

/// A page of the tree. It has the keys from `low` up to `high`, where an empty `high` is no bound.
#[derive(Default)]
pub(super) struct Node {
    next: u64,
    pub(super) low: Vec<u8>,
    pub(super) high: Vec<u8>,
    /// How much of `low` is left out of each stored key.
    prefix: usize,
    /// The rows of a leaf.
    pub(super) rows: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The pages below any other node, by their lowest keys.
    pub(super) children: BTreeMap<Vec<u8>, u64>,
    /// The child that is being merged into its neighbour.
    leaving: u64,
    /// Whether the page's last whole version is lost, so that its bounds and its prefix are unknown.
    pub(super) is_partial: bool,
}

impl Node {
    fn parse(body: &[u8]) -> Option<Self> {
        let mut rest = Reader(body);
        let (next, leaving, _is_leaving) = (rest.number()?, rest.number()?, rest.byte()?);
        let prefix = rest.byte()?.into();
        let (low, high) = (rest.bytes()?.to_vec(), rest.bytes()?.to_vec());
        let mut node = Self { next, leaving, prefix, low, high, ..Self::default() };
        let (is_leaf, count) = (rest.byte()? == 0, rest.number()?);
        for key in (0..count).map(|_| node.key(&mut rest)).collect::<Option<Vec<_>>>()? {
            match is_leaf {
                true => _ = node.rows.insert(key, rest.bytes()?.to_vec()),
                false => _ = node.children.insert(key, rest.number()?),
            }
        }
        Some(node)
    }

    fn key(&self, rest: &mut Reader<'_>) -> Option<Vec<u8>> {
        Some([self.low.get(..self.prefix)?, rest.bytes()?].concat())
    }

    fn apply(&mut self, link: &[u8]) -> Option<()> {
        let mut rest = Reader(link);
        match rest.byte()? {
            0 => _ = self.rows.insert(self.key(&mut rest)?, rest.bytes()?.to_vec()),
            1 => _ = self.rows.remove(&self.key(&mut rest)?),
            2 => self.leaving = rest.number()?,
            3 => self.children.retain(|_, child| *child != self.leaving),
            _ => {}
        }
        Some(())
    }
}

pub(super) struct Pages {
    pub(super) log: Log,
    pub(super) table: PageTable,
}

impl Pages {
    /// Reads a page, or gives `None` if it is not one of the tree.
    pub(super) fn node(&self, page: u64) -> io::Result<Option<Node>> {
        let unreadable = || damaged(format!("page {page} of `db` cannot be read"));
        let (base, links) =
            self.table.get(&page).and_then(|it| it.split_first()).ok_or_else(unreadable)?;
        let node = match self.log.message(page, *base)? {
            (Kind::Node, body) => Node::parse(&body),
            (Kind::Link, body) => {
                let mut node = Node { is_partial: true, ..Node::default() };
                node.apply(&body).map(|()| node)
            }
            _ => return Ok(None),
        };
        let mut node = node.ok_or_else(unreadable)?;
        for link in links {
            node.apply(&self.log.message(page, *link)?.1).ok_or_else(unreadable)?;
        }
        Ok(Some(node))
    }

    /// The root's page, or `None` if sled has not made its tree yet.
    fn root(&self) -> io::Result<Option<u64>> {
        let Some(meta) = self.table.get(&META_PAGE).and_then(|it| it.first()) else {
            return Ok(None);
        };
        let body = self.log.message(META_PAGE, *meta)?.1;
        let mut rest = Reader(&body);
        let mut trees = std::iter::from_fn(|| rest.bytes().zip(rest.number()));
        Ok(trees.find(|(name, _)| *name == TREE_NAME).map(|(_, root)| root))
    }

    /// Shows `visit` the chunks from the key `from` on, in order.
    pub(super) fn chunks(&self, from: &[u8], visit: VisitChunk<'_>) -> io::Result<()> {
        let broken = || damaged("the pages of `db` do not fit together");
        let Some(mut page) = self.root()? else { return Ok(()) };
        let mut from = from.to_vec();
        // A sound tree leads to no page twice.
        for _ in 0..self.table.len() {
            let node = self.node(page)?.filter(|it| it.low <= from).ok_or_else(broken)?;
            if !node.high.is_empty() && node.high <= from {
                page = node.next;
            } else if let Some((_, child)) = node.children.range(..=from.clone()).next_back() {
                page = *child;
            } else {
                for (key, chunk) in node.rows.range(from..) {
                    if !visit(key, chunk)? {
                        return Ok(());
                    }
                }
                if node.high.is_empty() {
                    return Ok(());
                }
                (page, from) = (node.next, node.high);
            }
        }
        Err(broken())
    }
}
