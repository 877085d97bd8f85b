/// Implements arithmetic operators for a type, from one line for each.
macro_rules! operators {
    ($ty:ty {
        $($binary:ident::$method:ident($left:ident, $right:ident: $other:ty) => $value:expr,)*
        -$operand:ident => $negated:expr,
        $($assign:ident::$assign_method:ident => $operator:tt,)*
    }) => {
        $(impl std::ops::$binary<$other> for $ty {
            type Output = Self;
            #[inline]
            fn $method(self, $right: $other) -> Self {
                let $left = self;
                $value
            }
        })*

        impl std::ops::Neg for $ty {
            type Output = Self;
            #[inline]
            fn neg(self) -> Self {
                let $operand = self;
                $negated
            }
        }

        $(impl std::ops::$assign for $ty {
            #[inline]
            fn $assign_method(&mut self, other: Self) {
                *self = *self $operator other;
            }
        })*
    };
}

pub(super) use operators;
