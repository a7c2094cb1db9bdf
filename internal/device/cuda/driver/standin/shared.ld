/* The kernels' uninitialized statics are their shared memory. Side by side, they can be filled with garbage. */
SECTIONS {
  .shared : ALIGN(64) {
    HIDDEN(shared_begin = .);
    *.cu.o(.bss .bss.*)
    . = ALIGN(8);
    HIDDEN(shared_end = .);
  }
} INSERT AFTER .bss;
