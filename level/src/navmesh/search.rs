//! A* over polygons, and string pulling through the portals that it finds.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use glam::DVec2;
use tickmesh_sim::{List, Vec3};

use super::bake::MAX_CORNERS;
use super::{Polygon, Portal, plan};

const COST_PER_METRE: f64 = 256.0;
/// A weight above 1 visits far fewer polygons, for slightly longer paths.
const ESTIMATE_PER_METRE: f64 = COST_PER_METRE * 1.25;

/// What a search knows of one polygon.
#[derive(Clone, Copy, Default)]
struct Node {
    /// The search that wrote this node. To any other, the polygon is unvisited.
    search: u64,
    closed: bool,
    cost: u32,
    /// Where the path crosses `exit`.
    crossing: DVec2,
    /// The way toward the goal.
    exit: Portal,
}

#[derive(Default)]
struct Scratch {
    search: u64,
    nodes: Vec<Node>,
    /// The estimated cost in the high half, and the polygon, which breaks ties, in the low half.
    open: BinaryHeap<Reverse<u64>>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The first corners between two points, each given with its polygon. The polygons must be connected.
pub(super) fn path<const N: usize>(
    polygons: &[Polygon],
    from: (u32, Vec3),
    to: (u32, Vec3),
) -> List<Vec3, N> {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.search(polygons, from, to);
        let (mut corners, mut apex) = (List::new(), Some(from));
        while let Some(at) = apex.filter(|_| !corners.is_full()) {
            apex = scratch.next_corner(at, to);
            corners.push(apex.map_or(to.1, |(_, corner)| corner));
        }
        corners
    })
}

impl Scratch {
    /// Searches from the goal, so that the exits lead from the start and need no reversal.
    fn search(&mut self, polygons: &[Polygon], from: (u32, Vec3), to: (u32, Vec3)) {
        self.search += 1;
        self.open.clear();
        self.open.reserve(polygons.len() * MAX_CORNERS);
        self.nodes.resize(self.nodes.len().max(polygons.len()), Node::default());
        let (search, start) = (self.search, plan(from.1));
        self.nodes[to.0 as usize] = Node { search, crossing: plan(to.1), ..Node::default() };
        self.open.push(Reverse(to.0.into()));
        while let Some(index) =
            self.open.pop().map(|Reverse(key)| key as u32).filter(|&index| index != from.0)
        {
            let Node { closed, cost, crossing: at, .. } = self.nodes[index as usize];
            if closed {
                continue;
            }
            self.nodes[index as usize].closed = true;
            for portal in &polygons[index as usize].portals {
                let node = &mut self.nodes[portal.neighbour as usize];
                if node.search == search && node.closed {
                    continue;
                }
                let crossing = best_crossing(portal, at, start);
                let cost = cost.saturating_add((at.distance(crossing) * COST_PER_METRE) as u32);
                let total = |cost: u32, at: DVec2| {
                    cost.saturating_add((at.distance(start) * ESTIMATE_PER_METRE) as u32)
                };
                let estimate = total(cost, crossing);
                if node.search != search || estimate < total(node.cost, node.crossing) {
                    let exit = Portal { left: portal.right, right: portal.left, neighbour: index };
                    *node = Node { search, closed: false, cost, crossing, exit };
                    self.open.push(Reverse(u64::from(estimate) << 32 | u64::from(portal.neighbour)));
                }
            }
        }
    }

    /// The funnel algorithm: the next corner and the polygon after it, or `None` if the goal is in a straight line.
    fn next_corner(&self, (mut polygon, apex): (u32, Vec3), to: (u32, Vec3)) -> Option<(u32, Vec3)> {
        let offset = |point: Vec3| plan(point) - plan(apex);
        // Positive if `b` is to the left of `a`.
        let turn = |a: Vec3, b: Vec3| offset(a).perp_dot(offset(b));
        let (mut left, mut right) = ((polygon, apex), (polygon, apex));
        loop {
            let is_last = polygon == to.0;
            let goal = Portal { left: to.1, right: to.1, neighbour: polygon };
            let portal = if is_last { goal } else { self.nodes[polygon as usize].exit };
            polygon = portal.neighbour;
            // A portal that the apex lies on, or by rounding just beyond, does not narrow the funnel.
            let is_open = left.1 == apex && right.1 == apex;
            if !is_last && is_open && turn(portal.right, portal.left) <= 0.0 && spans(&portal, apex) {
                continue;
            }
            if turn(right.1, portal.right) >= 0.0 {
                if turn(left.1, portal.right) > 0.0 {
                    return Some(left);
                }
                right = (polygon, portal.right);
            }
            if turn(left.1, portal.left) <= 0.0 {
                if turn(right.1, portal.left) < 0.0 {
                    return Some(right);
                }
                left = (polygon, portal.left);
            }
            if is_last {
                return None;
            }
        }
    }
}

/// Whether `point` is between the ends of the portal.
fn spans(portal: &Portal, point: Vec3) -> bool {
    (plan(portal.left) - plan(point)).dot(plan(portal.right) - plan(point)) <= 0.0
}

/// The point of the portal that makes the way from `a` to `b` shortest.
#[inline]
fn best_crossing(portal: &Portal, a: DVec2, b: DVec2) -> DVec2 {
    let (left, edge) = (plan(portal.left), plan(portal.right) - plan(portal.left));
    let (a, b) = (a - left, b - left);
    let (off_a, off_b) = (edge.perp_dot(a).abs() + f64::EPSILON, edge.perp_dot(b).abs());
    let along = (edge.dot(a) * off_b + edge.dot(b) * off_a)
        / ((off_a + off_b) * edge.length_squared() + f64::EPSILON);
    left + edge * along.clamp(0.0, 1.0)
}
