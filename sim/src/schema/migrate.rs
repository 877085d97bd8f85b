//! Reading a value that an earlier build packed. Fields and variants are matched by name.

use std::collections::BTreeSet;

use tickmesh_wire::bits::{BitReader, BitSink, Malformed};

use super::reflect::{Count, Number, Record, Scalar, Type};

/// The most values within one value. Items that take no bits could otherwise fill the memory.
const MAX_NODES: usize = 1 << 22;

/// A value, apart from its [`Type`].
#[derive(Clone, Debug)]
pub enum Value {
    Number(i128),
    /// Axes, fields, items or bytes. An option has none or one.
    Items(Vec<Value>),
    Variant(usize, Vec<Value>),
}

impl Value {
    pub fn read(ty: &Type, input: &mut BitReader) -> Result<Self, Malformed> {
        Self::read_within(ty, input, &mut { MAX_NODES })
    }

    fn read_within(ty: &Type, input: &mut BitReader, budget: &mut usize) -> Result<Self, Malformed> {
        *budget = budget.checked_sub(1).ok_or(Malformed)?;
        let mut repeat = |count: usize, item: &Type, input: &mut BitReader| {
            (0..count)
                .map(|_| Self::read_within(item, input, budget))
                .collect::<Result<_, _>>()
                .map(Self::Items)
        };
        let fields = |record: &Record, input: &mut BitReader, budget: &mut usize| {
            record.fields.iter().map(|it| Self::read_within(&it.ty, input, budget)).collect::<Result<_, _>>()
        };
        match ty {
            Type::Number(number) => number.read(input).map(Self::Number),
            Type::Vec3(axis) => repeat(3, &Type::Number(*axis), input),
            Type::Option(value) => repeat(input.take(1)? as usize, value, input),
            Type::List(count, item) => repeat(count.read(input)?, item, input),
            Type::Text(count) => repeat(count.read(input)?, &Type::Number(Number::plain(Scalar::U8)), input),
            Type::Struct(record) => fields(record, input, budget).map(Self::Items),
            Type::Enum { variants, .. } => {
                let place = Count::tag(variants.len()).read(input)?;
                Ok(Self::Variant(place, fields(&variants[place], input, budget)?))
            }
            Type::Opaque(_) => Err(Malformed),
        }
    }

    /// Writes a value of the type `ty`, with its numbers clamped to their ranges.
    pub fn write(&self, ty: &Type, out: &mut impl BitSink) {
        let items = self.items();
        let fields = |record: &Record, out: &mut _| {
            record.fields.iter().zip(items).for_each(|(field, value)| value.write(&field.ty, out));
        };
        match ty {
            Type::Number(number) => number.write(self.number(), out),
            Type::Vec3(axis) => items.iter().for_each(|item| axis.write(item.number(), out)),
            Type::Struct(record) => fields(record, out),
            Type::Enum { variants, .. } => {
                Count::tag(variants.len()).write(self.place(), out);
                fields(&variants[self.place()], out);
            }
            Type::Option(value) => {
                out.put_bool(!items.is_empty());
                items.iter().for_each(|item| item.write(value, out));
            }
            Type::List(count, item) => {
                count.write(items.len(), out);
                items.iter().for_each(|value| value.write(item, out));
            }
            Type::Text(count) => {
                count.write(items.len(), out);
                items.iter().for_each(|byte| out.put(byte.number() as u64, 8));
            }
            Type::Opaque(_) => {}
        }
    }

    /// Zero, empty, `None`, or the first variant.
    fn zero(ty: &Type) -> Self {
        let fields = |record: &Record| record.fields.iter().map(|field| Self::zero(&field.ty)).collect();
        match ty {
            Type::Number(_) => Self::Number(0),
            Type::Vec3(_) => Self::Items(vec![Self::Number(0); 3]),
            Type::Struct(record) => Self::Items(fields(record)),
            Type::Enum { variants, .. } => Self::Variant(0, fields(&variants[0])),
            Type::List(Count::Exactly(count), item) => Self::Items(vec![Self::zero(item); *count]),
            Type::Option(_) | Type::List(..) | Type::Text(_) | Type::Opaque(_) => Self::Items(Vec::new()),
        }
    }

    fn number(&self) -> i128 {
        if let Self::Number(raw) = self { *raw } else { 0 }
    }

    fn place(&self) -> usize {
        if let Self::Variant(place, _) = self { *place } else { 0 }
    }

    fn items(&self) -> &[Self] {
        match self {
            Self::Number(_) => &[],
            Self::Items(items) | Self::Variant(_, items) => items,
        }
    }
}

/// How a value of one type becomes a value of another.
#[derive(Debug)]
pub enum Plan {
    /// It stays. Writing it clamps its numbers.
    Keep,
    /// Nothing of it can be kept.
    Lose,
    /// For each new field: the old one that it comes from, if any, and its value if nothing else gives one.
    Fields(Vec<(Option<(usize, Plan)>, Value)>),
    /// For each old variant: its new place, and the plan for its fields.
    Variants(Vec<Option<(usize, Plan)>>),
    /// The new count, the plan for each item, and what fills an array up.
    Items(Count, Box<Plan>, Value),
    /// Text of at most so many bytes.
    Text(usize),
    /// A game's only kind has become the variant at this place.
    Wrap(usize, Box<Plan>),
    /// The variant at this place has become the only kind.
    Unwrap(usize, Box<Plan>),
}

impl Plan {
    /// Adds to `losses` a sentence for each thing that `new` has no place for. `path` names the value in those.
    pub fn new(old: &Type, new: &Type, path: &str, losses: &mut BTreeSet<String>) -> Self {
        let mut lose = |what: &str| _ = losses.insert(format!("{path} {what}"));
        match (old, new) {
            (Type::Number(old), Type::Number(new)) | (Type::Vec3(old), Type::Vec3(new))
                if old.scalar == new.scalar || (is_integer(old.scalar) && is_integer(new.scalar)) =>
            {
                if new.limits().0 > old.limits().0 || new.limits().1 < old.limits().1 {
                    lose("has a narrower range, and is clamped to it");
                }
                Self::Keep
            }
            (Type::Text(old), Type::Text(new)) => {
                if new.most() < old.most() {
                    lose("holds less, and is cut to fit");
                }
                Self::Text(new.most())
            }
            (Type::List(old_count, old), Type::List(count, new)) => {
                if count.most() < old_count.most() {
                    lose("holds less, and is cut to fit");
                }
                Self::Items(*count, Self::new(old, new, path, losses).into(), Value::zero(new))
            }
            (Type::Option(old), Type::Option(new)) => {
                Self::Items(Count::AtMost(1), Self::new(old, new, path, losses).into(), Value::zero(new))
            }
            (Type::Struct(old), Type::Struct(new)) => Self::fields(old, new, path, losses),
            (Type::Enum { variants: old, .. }, Type::Enum { variants: new, .. }) => {
                let plan = |old: &Record| {
                    let (path, place) =
                        (format!("{path}.{}", old.name), new.iter().position(|it| it.name == old.name));
                    losses.extend(place.is_none().then(|| format!("{path} is gone, and is dropped")));
                    place.map(|place| (place, Self::fields(old, &new[place], &path, losses)))
                };
                Self::Variants(old.iter().map(plan).collect())
            }
            (Type::Struct(kind), Type::Enum { variants, .. })
                if let Some((place, new)) = wrapping(variants, kind) =>
            {
                Self::Wrap(place, Self::new(old, new, path, losses).into())
            }
            (Type::Enum { variants, .. }, Type::Struct(kind))
                if let Some((place, old)) = wrapping(variants, kind) =>
            {
                let others = variants.iter().filter(|it| it.name != variants[place].name);
                losses.extend(others.map(|it| format!("{path}.{} is gone, and is dropped", it.name)));
                Self::Unwrap(place, Self::new(old, new, path, losses).into())
            }
            // `()` held nothing that could be lost.
            (Type::Struct(old), _) if old.fields.is_empty() => Self::Lose,
            _ => {
                lose("has another type, and its value is dropped");
                Self::Lose
            }
        }
    }

    fn fields(old: &Record, new: &Record, path: &str, losses: &mut BTreeSet<String>) -> Self {
        // A variant that only wraps a struct adds nothing to the name.
        let is_wrapper = old.fields.len() == 1 && new.fields.len() == 1;
        let path =
            |name: &str| if is_wrapper && name == "0" { path.to_owned() } else { format!("{path}.{name}") };
        let gone = old.fields.iter().filter(|old| new.fields.iter().all(|new| new.name != old.name));
        losses.extend(gone.map(|field| format!("{} is gone, and is dropped", path(&field.name))));
        let plans = new.fields.iter().map(|field| {
            let place = old.fields.iter().position(|old| old.name == field.name);
            let plan = |place: usize| Self::new(&old.fields[place].ty, &field.ty, &path(&field.name), losses);
            (place.zip(place.map(plan)), Value::zero(&field.ty))
        });
        Self::Fields(plans.collect())
    }

    /// The new value, unless nothing of it can be kept. What it lacks comes from whichever of the new type's
    /// `defaults` is of its variant.
    pub fn apply(&self, value: &Value, defaults: &[Value]) -> Option<Value> {
        let of_variant = |place: usize| {
            let found = defaults.iter().find(|default| default.place() == place);
            found.map_or(&[][..], std::slice::from_ref)
        };
        let within =
            |place: usize| defaults.first().and_then(|it| it.items().get(place..=place)).unwrap_or(&[]);
        Some(match self {
            Self::Keep => value.clone(),
            Self::Lose => return None,
            Self::Fields(fields) => {
                let values = fields.iter().enumerate().map(|(place, (source, zero))| {
                    let kept = source
                        .as_ref()
                        .and_then(|(old, plan)| plan.apply(&value.items()[*old], within(place)));
                    kept.unwrap_or_else(|| within(place).first().unwrap_or(zero).clone())
                });
                Value::Items(values.collect())
            }
            Self::Variants(variants) => {
                let (place, plan) = variants[value.place()].as_ref()?;
                let Value::Items(fields) = plan.apply(value, of_variant(*place))? else { return None };
                Value::Variant(*place, fields)
            }
            Self::Items(count, plan, zero) => {
                let kept = |place: usize| plan.apply(value.items().get(place)?, within(place));
                let filled =
                    |place| kept(place).unwrap_or_else(|| within(place).first().unwrap_or(zero).clone());
                Value::Items(match count {
                    Count::Exactly(count) => (0..*count).map(filled).collect(),
                    _ => (0..value.items().len()).filter_map(kept).take(count.most()).collect(),
                })
            }
            Self::Text(most) => {
                let bytes = value.items();
                let is_boundary =
                    |end: &usize| bytes.get(*end).is_none_or(|byte| byte.number() & 0xc0 != 0x80);
                Value::Items(bytes[..(0..=bytes.len().min(*most)).rfind(is_boundary)?].to_vec())
            }
            Self::Wrap(place, plan) => {
                let defaults = of_variant(*place).first().map_or(&[][..], Value::items);
                Value::Variant(*place, vec![plan.apply(value, defaults)?])
            }
            Self::Unwrap(place, plan) => {
                plan.apply(value.items().first().filter(|_| value.place() == *place)?, defaults)?
            }
        })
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

/// The name of a type within `ty` that does not say how it is packed.
pub fn opaque_part(ty: &Type) -> Option<&str> {
    fn within(record: &Record) -> Option<&str> {
        record.fields.iter().find_map(|field| opaque_part(&field.ty))
    }
    match ty {
        Type::Opaque(name) => Some(name),
        Type::Struct(record) => within(record),
        Type::Enum { variants, .. } => variants.iter().find_map(within),
        Type::Option(inner) | Type::List(_, inner) => opaque_part(inner),
        Type::Number(_) | Type::Vec3(_) | Type::Text(_) => None,
    }
}
