//! Items in a tree of scopes, each small enough to take in and to lay out.

use std::collections::HashMap;

use crate::items::{Item, PathSegment};

/// A larger scope is cut into parts.
const MAX_MEMBERS: usize = 48;

/// A scope with so few items is not worth a click.
const FEW_ITEMS: usize = 3;

/// A scope that is most of its parent is opened, if the parent stays within so many members.
const COMFORTABLE: usize = 24;

pub(crate) struct Member {
    pub label: String,
    pub content: Content,
    /// How many items it holds, at any depth.
    pub size: usize,
}

pub(crate) enum Content {
    Item(usize),
    Scope { members: Vec<Member>, is_region: bool },
}

/// The members of the whole graph.
pub(crate) fn tree(items: &[Item]) -> Vec<Member> {
    members(items, (0..items.len()).filter(|&item| items[item].drawn).collect(), 0)
}

/// Arranges items whose paths agree up to `depth`.
fn members(items: &[Item], chosen: Vec<usize>, depth: usize) -> Vec<Member> {
    let total = chosen.len();
    let mut groups: Vec<(Option<&PathSegment>, Vec<usize>)> = Vec::new();
    let mut positions = HashMap::new();
    for item in chosen {
        let segment = items[item].path.get(depth);
        let position = segment
            .map_or(groups.len(), |segment| *positions.entry(segment).or_insert(groups.len()));
        if position == groups.len() {
            groups.push((segment, Vec::new()));
        }
        groups[position].1.push(item);
    }

    let siblings = groups.len() - usize::from(total > 0);
    let mut found = Vec::new();
    for (segment, group) in groups {
        let first = &items[group[0]];
        let size = group.len();
        let Some(PathSegment { name, is_region }) = segment else {
            let content = Content::Item(group[0]);
            found.push(Member { label: first.label.clone(), content, size });
            continue;
        };
        let inner = members(items, group, depth + 1);
        let dominates =
            2 * size > total && (siblings == 0 || siblings + inner.len() <= COMFORTABLE);
        if !is_region && (size <= FEW_ITEMS || inner.len() == 1 || dominates) {
            let prefix = if first.is_terminal() { String::new() } else { format!("{name}/") };
            let renamed =
                |member: Member| Member { label: prefix.clone() + &member.label, ..member };
            found.extend(inner.into_iter().map(renamed));
        } else {
            let content = Content::Scope { members: inner, is_region: *is_region };
            found.push(Member { label: name.clone(), content, size });
        }
    }
    while found.len() > MAX_MEMBERS {
        found = parts(items, found);
    }
    found
}

/// Cuts a long run of members where the fewest edges cross, which is mostly between layers.
fn parts(items: &[Item], members: Vec<Member>) -> Vec<Member> {
    const LEAST: usize = MAX_MEMBERS / 2;
    let crossing = crossing(items, &members);
    let count = members.len();
    let mut members = members.into_iter();
    let mut parts = Vec::new();
    let mut start = 0;
    while start < count {
        let ends = start + LEAST..=(start + MAX_MEMBERS).min(count - LEAST);
        let best = ends.rev().min_by_key(|&end| crossing[end]);
        let end = best.filter(|_| count - start > MAX_MEMBERS).unwrap_or(count);
        let part: Vec<Member> = members.by_ref().take(end - start).collect();
        parts.push(Member {
            label: span(&part[0].label, &part[part.len() - 1].label, parts.len()),
            size: part.iter().map(|member| member.size).sum(),
            content: Content::Scope { members: part, is_region: false },
        });
        start = end;
    }
    parts
}

/// The label of a part, given those of its ends, which may be parts too or have no names.
fn span(first: &str, last: &str, position: usize) -> String {
    const GAP: &str = " … ";
    match (first.split(GAP).next(), last.rsplit(GAP).next()) {
        (Some(first), Some(last)) if first != last => format!("{first}{GAP}{last}"),
        _ => format!("part {}", position + 1),
    }
}

/// For each member, how many edges join one before it to itself or one after it.
fn crossing(items: &[Item], members: &[Member]) -> Vec<isize> {
    let mut positions = HashMap::new();
    for (position, member) in members.iter().enumerate() {
        member.for_each_item(&mut |item| {
            positions.insert(item, position);
        });
    }
    let mut crossing = vec![0; members.len() + 1];
    for (&item, &here) in &positions {
        for &there in items[item].reads.iter().filter_map(|read| positions.get(read)) {
            crossing[here.min(there) + 1] += 1;
            crossing[here.max(there) + 1] -= 1;
        }
    }
    (1..crossing.len()).for_each(|position| crossing[position] += crossing[position - 1]);
    crossing
}

impl Member {
    fn for_each_item(&self, visit: &mut impl FnMut(usize)) {
        match &self.content {
            Content::Item(item) => visit(*item),
            Content::Scope { members, .. } => members.iter().for_each(|it| it.for_each_item(visit)),
        }
    }
}
