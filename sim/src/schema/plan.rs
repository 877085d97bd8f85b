//! Converting a [`Value`] from the type that an earlier build saved to this build's, and finding what that loses.

use std::collections::BTreeSet;

use tickmesh_bits::{BitBuffer, BitReader};

use super::migrate::Value;
use super::reflect::{Count, Number, Record, Scalar, Type};
use super::{Changes, Conversion};

/// How a value of one type becomes a value of another. `unfit` is the report for a value that does not fit.
pub enum Plan {
    /// One number or three, which must fit `number`.
    Numbers { number: Number, unfit: String },
    /// The value is dropped, as the game has declared.
    Drop,
    /// Nothing of the value can be kept. The text says why.
    Lose(String),
    /// A plan for each new field, and a report for each old field that has no place.
    Fields { fields: Vec<FieldPlan>, gone: Vec<String> },
    /// For each old variant: its new place, and the plan for its fields.
    Variants(Vec<(usize, Plan)>),
    /// The new count, the plan for each item, and what fills an array up.
    Items { count: Count, item: Box<Plan>, zero: Value, unfit: String },
    /// Text of at most `most` bytes.
    Text { most: usize, unfit: String },
    /// A game's only kind has become the variant at this place.
    Wrap { place: usize, plan: Box<Plan> },
    /// One variant has become the only kind. It has a plan for each old variant.
    Unwrap(Vec<Plan>),
    /// The game's function, with the plans to its argument and from its result.
    Convert { conversion: Conversion, plans: Box<[Plan; 2]>, unfit: String },
}

pub struct FieldPlan {
    /// The place of the old field that this one comes from, and the plan for its value.
    source: Option<(usize, Plan)>,
    /// The value if neither the source nor a default gives one.
    zero: Value,
}

impl Plan {
    /// `changes` are the game's declarations on `new`, and `path` names the value in sentences.
    pub fn new(old: &Type, new: &Type, changes: &Changes, path: &str) -> Self {
        let unfit = format!("{path} has a value that no longer fits");
        match (old, new) {
            (Type::Number(old), Type::Number(new)) | (Type::Vec3(old), Type::Vec3(new))
                if old.scalar == new.scalar || (is_integer(old.scalar) && is_integer(new.scalar)) =>
            {
                Self::Numbers { number: *new, unfit }
            }
            (Type::Text(_), Type::Text(new)) => Self::Text { most: new.most(), unfit },
            (Type::List(_, old), Type::List(count, new)) => {
                let item = Self::new(old, new, changes, path).into();
                Self::Items { count: *count, item, zero: Value::zero(new), unfit }
            }
            (Type::Option(old), Type::Option(new)) => {
                let item = Self::new(old, new, changes, path);
                Self::Items { count: Count::AtMost(1), item: item.into(), zero: Value::zero(new), unfit }
            }
            (Type::Struct(old), Type::Struct(new)) => Self::fields(old, new, changes, path),
            (Type::Enum { variants: old, .. }, Type::Enum { variants: new, .. }) => {
                let sources = sources(old, new, |variant| &variant.name, changes);
                let plan = |(source, old): (usize, &Record)| {
                    let path = format!("{path}.{}", old.name);
                    match sources.iter().position(|&it| it == Some(source)) {
                        Some(place) => (place, Self::fields(old, &new[place], &changes.part(place), &path)),
                        None => (0, Self::gone(&old.name, changes, &path)),
                    }
                };
                Self::Variants(old.iter().enumerate().map(plan).collect())
            }
            (Type::Struct(kind), Type::Enum { variants, .. })
                if let Some((place, new)) = wrapping(variants, kind) =>
            {
                Self::Wrap { place, plan: Self::new(old, new, &changes.part(place).part(0), path).into() }
            }
            (Type::Enum { variants, .. }, Type::Struct(kind))
                if let Some((kept, old)) = wrapping(variants, kind) =>
            {
                let plan = |(place, variant): (usize, &Record)| match place == kept {
                    true => Self::new(old, new, changes, path),
                    false => Self::gone(&variant.name, changes, &format!("{path}.{}", variant.name)),
                };
                Self::Unwrap(variants.iter().enumerate().map(plan).collect())
            }
            // `()` held nothing that could be lost.
            (Type::Struct(old), _) if old.fields.is_empty() => Self::Drop,
            _ => Self::Lose(format!("{path} has another type")),
        }
    }

    fn gone(name: &str, changes: &Changes, path: &str) -> Self {
        if changes.removed.contains(&name) { Self::Drop } else { Self::Lose(format!("{path} is gone")) }
    }

    fn fields(old: &Record, new: &Record, changes: &Changes, path: &str) -> Self {
        // A variant that only wraps a struct adds nothing to the name.
        let is_wrapper = old.fields.len() == 1 && new.fields.len() == 1;
        let path =
            |name: &str| if is_wrapper && name == "0" { path.to_owned() } else { format!("{path}.{name}") };
        let sources = sources(&old.fields, &new.fields, |field| &field.name, changes);
        let plan = |source: usize, place: usize| {
            let (old, new, own) = (&old.fields[source], &new.fields[place], changes.part(place));
            let path = path(&old.name);
            // A field that this build has saved is converted already.
            let is_current = old.name == new.name && is_alike(&old.ty, &new.ty, true);
            if let Some(it) =
                own.convert.as_ref().filter(|it| !is_current && is_alike(&old.ty, &it.from, false))
            {
                let plans = [(&old.ty, &it.from), (&it.to, &new.ty)]
                    .map(|(from, to)| Self::new(from, to, &Changes::default(), &path));
                let unfit = format!("{path} converts to a value that does not fit");
                return Self::Convert { conversion: it.clone(), plans: plans.into(), unfit };
            }
            match Self::new(&old.ty, &new.ty, &own, &path) {
                Self::Lose(_) if changes.removed.contains(&old.name.as_str()) => Self::Drop,
                plan => plan,
            }
        };
        let plans = sources.iter().zip(&new.fields).enumerate().map(|(place, (source, field))| {
            let source = source.map(|source| (source, plan(source, place)));
            FieldPlan { source, zero: Value::zero(&field.ty) }
        });
        let gone = old.fields.iter().enumerate().filter(|&(source, field)| {
            !sources.contains(&Some(source)) && !changes.removed.contains(&field.name.as_str())
        });
        let gone = gone.map(|(_, field)| format!("{} is gone", path(&field.name))).collect();
        Self::Fields { fields: plans.collect(), gone }
    }

    /// The new value, unless nothing of it is kept. What it lacks comes from whichever of the new type's `defaults`
    /// is of its variant. Whatever is lost without the game's declaration is added to `losses`.
    pub fn apply(&self, value: &Value, defaults: &[Value], losses: &mut BTreeSet<String>) -> Option<Value> {
        let of_variant = |place: usize| {
            let found = defaults.iter().find(|default| default.place() == place);
            found.map_or(&[][..], std::slice::from_ref)
        };
        let within =
            |place: usize| defaults.first().and_then(|it| it.items().get(place..=place)).unwrap_or(&[]);
        let mut lose = |sentence: &String| {
            losses.insert(sentence.clone());
            None
        };
        match self {
            Self::Drop => None,
            Self::Lose(sentence) => lose(sentence),
            Self::Numbers { number, unfit } => {
                let axes = if value.items().is_empty() { std::slice::from_ref(value) } else { value.items() };
                if axes.iter().all(|axis| number.holds(axis.number())) {
                    Some(value.clone())
                } else {
                    lose(unfit)
                }
            }
            Self::Text { most, unfit } if value.items().len() > *most => lose(unfit),
            Self::Text { .. } => Some(value.clone()),
            Self::Items { count, unfit, .. } if value.items().len() > count.most() => lose(unfit),
            Self::Items { count, item, zero, .. } => {
                let mut kept = |place: usize| item.apply(value.items().get(place)?, within(place), losses);
                Some(Value::Items(match count {
                    Count::Exactly(count) => (0..*count)
                        .map(|place| {
                            kept(place).unwrap_or_else(|| within(place).first().unwrap_or(zero).clone())
                        })
                        .collect(),
                    _ => (0..value.items().len()).filter_map(kept).collect(),
                }))
            }
            Self::Fields { fields, gone } => {
                losses.extend(gone.iter().cloned());
                let values = fields.iter().enumerate().map(|(place, FieldPlan { source, zero })| {
                    let kept = source
                        .as_ref()
                        .and_then(|(old, plan)| plan.apply(&value.items()[*old], within(place), losses));
                    kept.unwrap_or_else(|| within(place).first().unwrap_or(zero).clone())
                });
                Some(Value::Items(values.collect()))
            }
            Self::Variants(variants) => {
                let (place, plan) = &variants[value.place()];
                let Value::Items(fields) = plan.apply(value, of_variant(*place), losses)? else {
                    return None;
                };
                Some(Value::Variant(*place, fields))
            }
            Self::Wrap { place, plan } => {
                let defaults = of_variant(*place).first().map_or(&[][..], Value::items);
                Some(Value::Variant(*place, vec![plan.apply(value, defaults, losses)?]))
            }
            Self::Unwrap(plans) => {
                plans[value.place()].apply(value.items().first().unwrap_or(value), defaults, losses)
            }
            Self::Convert { conversion, plans, unfit } => {
                let mut argument = BitBuffer::default();
                plans[0].apply(value, &[], losses)?.write(&conversion.from, &mut argument);
                let result = (conversion.function)(&mut BitReader::new(argument.bytes()))
                    .and_then(|packed| Value::read(&conversion.to, &mut BitReader::new(packed.bytes())));
                let Ok(result) = result else {
                    losses.insert(unfit.clone());
                    return None;
                };
                plans[1].apply(&result, defaults, losses)
            }
        }
    }
}

/// For each new field or variant, the place of the old one that it comes from. No old one is used twice.
fn sources<T>(old: &[T], new: &[T], name: fn(&T) -> &String, changes: &Changes) -> Vec<Option<usize>> {
    let find = |wanted: &str| old.iter().position(|it| name(it) == wanted);
    let mut sources: Vec<_> = new.iter().map(|it| find(name(it))).collect();
    let mut renamed = BTreeSet::new();
    // A rename takes its source from a new field that reuses the name, and that field may have a rename of its own.
    while let Some((place, source)) =
        (0..new.len()).filter(|&place| sources[place].is_none()).find_map(|place| {
            let mut earlier = changes.part(place).was.iter().filter_map(|was| find(was));
            Some((place, earlier.find(|source| !renamed.contains(source))?))
        })
    {
        renamed.insert(source);
        for other in &mut sources {
            other.take_if(|other| *other == source);
        }
        sources[place] = Some(source);
    }
    sources
}

/// Whether two types have the same fields, variants and scalars and, if `with_limits`, ranges and capacities.
fn is_alike(one: &Type, other: &Type, with_limits: bool) -> bool {
    let records = |one: &Record, other: &Record| {
        let mut pairs = one.fields.iter().zip(&other.fields);
        one.fields.len() == other.fields.len()
            && pairs.all(|(one, other)| one.name == other.name && is_alike(&one.ty, &other.ty, with_limits))
    };
    match (one, other) {
        (Type::Number(one), Type::Number(other)) | (Type::Vec3(one), Type::Vec3(other)) => {
            one.scalar == other.scalar && (!with_limits || one == other)
        }
        (Type::Text(one), Type::Text(other)) => !with_limits || one == other,
        (Type::List(count, one), Type::List(other_count, other)) => {
            (!with_limits || count == other_count) && is_alike(one, other, with_limits)
        }
        (Type::Option(one), Type::Option(other)) => is_alike(one, other, with_limits),
        (Type::Struct(one), Type::Struct(other)) => records(one, other),
        (Type::Enum { variants: one, .. }, Type::Enum { variants: other, .. }) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| one.name == other.name && records(one, other))
        }
        _ => false,
    }
}

fn is_integer(scalar: Scalar) -> bool {
    use Scalar::{I8, I16, I32, I64, U8, U16, U32, U64};
    matches!(scalar, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64)
}

/// The place of the variant that holds just a struct with the name of `kind`, and that struct.
fn wrapping<'a>(variants: &'a [Record], kind: &Record) -> Option<(usize, &'a Type)> {
    variants.iter().enumerate().find_map(|(place, variant)| match &variant.fields[..] {
        [only] if matches!(&only.ty, Type::Struct(it) if it.name == kind.name) => Some((place, &only.ty)),
        _ => None,
    })
}
