/* For qemu's mps3-an547. All but the vectors and the stack lie in its DRAM, so any model fits. */
ENTRY(_start)

MEMORY {
    ITCM : ORIGIN = 0x00000000, LENGTH = 512K
    DTCM : ORIGIN = 0x20000000, LENGTH = 512K
    DRAM : ORIGIN = 0x60000000, LENGTH = 1024M
}

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > ITCM
    .text : { *(.text*) } > DRAM
    /* An NPU's command streams and weights. On a board, it must be able to read them. */
    .npu : { *(.rodata.camshaft_npu) } > DRAM
    .rodata : { *(.rodata*) } > DRAM
    .data : { *(.data*) } > DRAM
    .bss : { *(.bss*) *(COMMON) . = ALIGN(64); free_start = .; } > DRAM
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}

free_end = ORIGIN(DRAM) + LENGTH(DRAM);
stack_limit = ORIGIN(DTCM);
stack_end = ORIGIN(DTCM) + LENGTH(DTCM);
