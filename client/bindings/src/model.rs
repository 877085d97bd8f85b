//! Every type of a binding: its name there, and where the C library puts its parts.

use std::collections::BTreeSet;
use std::rc::Rc;

use heck::ToUpperCamelCase;
use tickmesh_c_abi::ABI_VERSION;
use tickmesh_c_abi::types::Types;
use tickmesh_sim::engine::schema_hash;
use tickmesh_sim::schema::reflect::{Count, Field, Record, Scalar, Type};
use tickmesh_sim::{Data, Game};

/// What the interface's own types are called in a binding, where a game's types are likely to have the short names.
const OWN_NAMES: [(&str, &str); 11] = [
    ("entity", "ViewEntity"),
    ("notice", "GameNotice"),
    ("room_notice", "RoomNotice"),
    ("certainty", "EventCertainty"),
    ("status", "ClientStatus"),
    ("delivery", "MessageDelivery"),
    ("shape", "InterestShape"),
    ("config", "ClientConfig"),
    ("interest", "ClientInterest"),
    ("world", "WorldInfo"),
    ("stats", "ClientStats"),
];

/// Names that the runtimes use. A game's type of such a name gets an underscore after it.
const TAKEN_NAMES: &str = "Blocks CallError CallingConvention DllImport FieldOffset GameClient GameInput GameMessage Layout \
                           LayoutKind Marshal Native NativeBuild Record StructLayout System TickmeshException";

/// One type.
#[derive(Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    pub doc: String,
    pub size: usize,
    align: usize,
    /// Whether a pointer is in it, for a `Vec` or a `String`.
    pub has_pointer: bool,
    pub form: Form,
}

#[derive(Debug, PartialEq)]
pub enum Form {
    Number(Scalar),
    Struct(Vec<Member>),
    /// A 32-bit tag, and each variant's value at the offset.
    Enum(usize, Vec<Variant>),
    /// A `bool`, and the value at the offset.
    Option(usize, Rc<Definition>),
    /// The items at the offset, after a 32-bit count unless that is exact. For any count, a pointer and a size.
    List(Count, usize, Rc<Definition>),
    /// Bytes that end in a zero. For any count, a pointer to those.
    Text(Count),
}

#[derive(Debug, PartialEq)]
pub struct Member {
    /// In snake case.
    pub name: String,
    pub doc: String,
    pub offset: usize,
    pub ty: Rc<Definition>,
}

#[derive(Debug, PartialEq)]
pub struct Variant {
    pub name: String,
    pub doc: String,
    pub value: Option<Rc<Definition>>,
    /// Whether that is a struct of the variant's own fields.
    pub has_fields: bool,
}

pub struct Model {
    pub game: &'static str,
    pub prefix: String,
    pub abi_version: u32,
    pub schema_hash: u64,
    pointer_bytes: usize,
    /// Each after those that it is made of.
    pub definitions: Vec<Rc<Definition>>,
    /// The entity, the input, the message and the notice: those whose sizes the library checks.
    pub roots: Vec<Rc<Definition>>,
    /// Once `unsent` fields are being left out, the types that were defined with theirs. A message sends them.
    whole: Option<BTreeSet<String>>,
}

type Defined = Result<Rc<Definition>, String>;

impl Model {
    /// For a library whose pointers have so many bytes.
    pub fn new<G: Game>(prefix: &str, pointer_bytes: usize) -> Result<Self, String> {
        let (types, (definitions, roots, whole)) = (Types::of::<G>(), Default::default());
        let (prefix, schema_hash) = (prefix.to_owned(), schema_hash::<G>());
        let mut model = Self {
            game: G::NAME,
            prefix,
            abi_version: ABI_VERSION,
            schema_hash,
            pointer_bytes,
            definitions,
            roots,
            whole,
        };
        let sent = [&types.input, &types.message, &types.notice].map(|ty| model.define(ty));
        Types::records().iter().chain([&types.room_notice]).try_for_each(|ty| model.define(ty).map(drop))?;
        model.whole = Some(model.definitions.iter().map(|it| it.name.clone()).collect());
        model.roots = [model.define(&types.entity)].into_iter().chain(sent).collect::<Result<_, _>>()?;
        Ok(model)
    }

    fn define(&mut self, ty: &Type) -> Defined {
        let (pointer, doc) = (self.pointer_bytes, "");
        match ty {
            Type::Number(number) => {
                let scalar = number.scalar;
                let size = if matches!(scalar, Scalar::Fixed | Scalar::Angle) {
                    8
                } else {
                    scalar.bits().div_ceil(8) as usize
                };
                self.add(&format!("{scalar:?}"), doc, (size, size), Form::Number(scalar))
            }
            Type::Vec3(axis) => {
                let axis = |name: &str| Field {
                    name: name.into(),
                    doc: doc.into(),
                    ty: Type::Number(*axis),
                    owner: false,
                    unsent: false,
                };
                self.define_struct("Vec3", "A point or a direction, with z up.", &["x", "y", "z"].map(axis))
            }
            // A game is likely to have a `Unit` of its own.
            Type::Struct(_) if *ty == <()>::reflect() => self.define_struct("EmptyTuple", doc, &[]),
            Type::Struct(Record { name, doc, fields }) => self.define_struct(&own_name(name), doc, fields),
            Type::Enum { name, doc, variants } => self.define_enum(&own_name(name), doc, variants),
            Type::Option(value) => {
                let value = self.define(value)?;
                let layout = (value.align + value.size, value.align);
                self.add(&format!("Option{}", value.name), doc, layout, Form::Option(value.align, value))
            }
            Type::List(count, item) => {
                // C has no empty arrays.
                let (item, room) = (self.define(item)?, count.most().max(1));
                let (kind, offset, layout) = match *count {
                    Count::Exactly(most) => (format!("Array{most}"), 0, (room * item.size, item.align)),
                    Count::AtMost(most) => {
                        let offset = item.align.max(4);
                        (format!("List{most}"), offset, (offset + room * item.size, offset))
                    }
                    Count::Any => ("Vec".to_owned(), 0, (2 * pointer, pointer)),
                };
                self.add(&format!("{kind}{}", item.name), doc, layout, Form::List(*count, offset, item))
            }
            Type::Text(Count::Any) => self.add("String", doc, (pointer, pointer), Form::Text(Count::Any)),
            Type::Text(count) => {
                self.add(&format!("Text{}", count.most()), doc, (count.most() + 1, 1), Form::Text(*count))
            }
            Type::Opaque(name) => {
                Err(format!("`{name}` implements `Data` by hand, so it needs `Data::reflect` too"))
            }
        }
    }

    fn define_struct(&mut self, name: &str, doc: &str, fields: &[Field]) -> Defined {
        let hides = self.whole.as_ref().is_some_and(|whole| !whole.contains(name));
        let (mut size, mut align, mut members) = (0, 1, Vec::new());
        for field in fields.iter().filter(|field| !(hides && field.unsent)) {
            // C has a plain number here, since its enums have no fixed size.
            let shape = self.definitions.iter().find(|it| it.name == "InterestShape");
            let ty = match shape.filter(|_| (name, &*field.name) == ("ClientInterest", "shape")) {
                Some(shape) => Rc::clone(shape),
                None => self.define(&field.ty)?,
            };
            let name = match field.name.parse::<usize>() {
                Ok(_) if fields.len() == 1 => "value".to_owned(),
                Ok(place) => format!("item{place}"),
                Err(_) => field.name.clone(),
            };
            let unit =
                if ty.form == Form::Number(Scalar::Angle) { " In radians, from +x towards +y." } else { "" };
            let owner = if field.owner { " Known only of the player's own avatar." } else { "" };
            let offset = usize::next_multiple_of(size, ty.align);
            (size, align) = (offset + ty.size, ty.align.max(align));
            members.push(Member { name, doc: format!("{}{unit}{owner}", field.doc), offset, ty });
        }
        self.add(name, doc, (size.max(1), align), Form::Struct(members))
    }

    fn define_enum(&mut self, name: &str, doc: &str, records: &[Record]) -> Defined {
        let (mut size, mut align, mut variants) = (0, 4, Vec::new());
        for Record { name: variant, doc, fields } in records {
            let (value, has_fields) = match &fields[..] {
                [] => (None, false),
                [only] if only.name == "0" => (Some(self.define(&only.ty)?), false),
                _ => (Some(self.define_struct(&format!("{name}{variant}Fields"), doc, fields)?), true),
            };
            (size, align) = value
                .iter()
                .fold((size, align), |(size, align), it| (it.size.max(size), it.align.max(align)));
            variants.push(Variant { name: variant.clone(), doc: doc.clone(), value, has_fields });
        }
        self.add(name, doc, (align + size, align), Form::Enum(align, variants))
    }

    fn add(&mut self, name: &str, doc: &str, (size, align): (usize, usize), form: Form) -> Defined {
        let has_pointer = match &form {
            Form::List(Count::Any, ..) | Form::Text(Count::Any) => true,
            Form::Number(_) | Form::Text(_) => false,
            Form::Struct(members) => members.iter().any(|member| member.ty.has_pointer),
            Form::Enum(_, variants) => variants.iter().flat_map(|it| &it.value).any(|it| it.has_pointer),
            Form::Option(_, inner) | Form::List(_, _, inner) => inner.has_pointer,
        };
        let (name, doc, size) = (name.to_owned(), doc.to_owned(), size.next_multiple_of(align));
        let new = Definition { name, doc, size, align, has_pointer, form };
        match self.definitions.iter().find(|known| known.name == new.name) {
            Some(known) if **known == new => Ok(Rc::clone(known)),
            Some(_) => Err(format!(
                "two different types are called `{}`, and a binding has no modules: rename one",
                new.name
            )),
            None => Ok(Rc::clone(self.definitions.push_mut(Rc::new(new)))),
        }
    }

    /// The game's name, for a namespace.
    pub fn title(&self) -> String {
        self.prefix.to_upper_camel_case()
    }
}

fn own_name(name: &str) -> String {
    let own = OWN_NAMES.iter().find(|(in_c, _)| *in_c == name).map_or(name, |(_, own)| own);
    if TAKEN_NAMES.split(' ').any(|taken| taken == name) { format!("{own}_") } else { own.to_owned() }
}

impl Definition {
    /// The variants of an enum that has no values.
    pub fn constants(&self) -> Option<&[Variant]> {
        let Form::Enum(_, variants) = &self.form else { return None };
        variants.iter().all(|variant| variant.value.is_none()).then_some(variants)
    }
}
