//! All of libtamis's C interface but `mpi.h`, under the same names. The headers in `include/tamis/` give each
//! function's contract. Where C starts a struct from its initializer macro, start from `Default::default()`.
//!
//! Set `TAMIS_LIB_DIR` to the folder of `libtamis.so`, unless the linker finds it by itself.
#![allow(non_camel_case_types)]

use std::marker::PhantomData;
use std::mem::{size_of, MaybeUninit};
use std::os::raw::{c_char, c_int, c_void};

macro_rules! opaque {
    ($name:ident) => {
        #[repr(C)]
        pub struct $name {
            _data: [u8; 0],
            _neither_send_nor_sync: PhantomData<*mut u8>,
        }
    };
}

macro_rules! default_from {
    ($name:ident, $init:ident) => {
        impl Default for $name {
            fn default() -> Self {
                let mut value = MaybeUninit::uninit();
                // SAFETY: the function writes every byte of the size that it is given.
                unsafe {
                    $init(value.as_mut_ptr(), size_of::<Self>());
                    value.assume_init()
                }
            }
        }
    };
}

include!("bindings.rs");
