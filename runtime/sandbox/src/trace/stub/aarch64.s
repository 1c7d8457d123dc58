// The tracer only copies this code, so it is data here. code.rs and aarch64.rs have the constants.
.pushsection .rodata.toolahead_stub, "a"
.globl toolahead_stub, toolahead_bootstrap, toolahead_stub_end
.hidden toolahead_stub, toolahead_bootstrap, toolahead_stub_end
.balign 8

toolahead_stub:
.Lbase:
// Entered from a trampoline, with the registers set for a call, x16 free and x17 at the way back.
// It goes back there for the call to be made, or further on with the result in x0.
//
// sp and x17 never move, and the saved registers never change. So at any instruction the tracer can
// put the thread back at the library's `svc`, which it does before a signal would use the stack.
.set .Lsaved, -{SAVED_BELOW}
.set .Lresult, {LONGEST_KEY}
    stp x0, x1, [sp, .Lsaved]
    stp x2, x3, [sp, .Lsaved + 16]
    stp x4, x5, [sp, .Lsaved + 32]
    stp xzr, x8, [sp, .Lsaved + 8 * {NO_ARGUMENT}]
    stp x6, x7, [sp, .Lsaved + 64]
    mrs x16, nzcv
    stur x16, [sp, .Lsaved + 80]
.org .Lbase + {ALL_SAVED}

    // x16 is the saved arguments, x6 the shape, x7 the key with the result after it, and x5 its length.
    cmp x8, {NUMBERS}
    b.hs .Lreturn
    adr x6, .Lbase + {SHAPES}
    add x6, x6, x8, lsl 3
    ldrb w1, [x6]
    cbz w1, .Lreturn
    sub x16, sp, {SAVED_BELOW}
    sub x7, x16, .Lresult + 256
    ldrb w1, [x6, 2]
    ldr x1, [x16, x1, lsl 3]
    ldrb w2, [x6, 3]
    ldr x2, [x16, x2, lsl 3]
    stp w8, w1, [x7]
    stp w2, wzr, [x7, 8]
    ldrb w1, [x6, 1]
    cmp w1, {NO_ARGUMENT}
    b.eq .Ldescriptor
    ldr x1, [x16, x1, lsl 3]
    cbz x1, .Lreturn
    // A load ignores a pointer's top byte, and the kernel may not.
    tst x1, 0xff00000000000000
    b.ne .Lreturn
    ldrb w2, [x1], 1
    cbz w2, .Ldescriptor
    cmp w2, '/'
    b.ne .Lreturn
    mov x5, 12
.Lpath:
    strb w2, [x7, x5]
    add x5, x5, 1
    cmp x5, {LONGEST_KEY} - 8
    b.hi .Lreturn
    ldrb w2, [x1], 1
    cbnz w2, .Lpath
    b .Lfind

    // The key has its device, inode and link count. With no link, its mode, owner and group follow;
    // otherwise its size and times, unless the call is a lock.
.Ldescriptor:
    ldrb w1, [x6]
    tst w1, {MAY_NAME_DESCRIPTOR}
    b.eq .Lreturn
    tst w1, {IS_FCNTL}
    b.eq .Lidentify
    ldr w1, [x16, 8]
    cmp w1, {F_SETLK}
    b.ne .Lreturn
.Lidentify:
    add x1, x7, .Lresult
    mov x8, {SYS_fstat}
    adr x4, .Lstatted
    b .Lown_fstat
.Lstatted:
    cbnz x0, .Lreturn
    ldp x2, x3, [x1]
    stp x2, x3, [x7, 16]
    // The link count follows the mode, and the group the owner.
    ldp w2, w3, [x1, {MODE}]
    str x3, [x7, 32]
    mov x5, 16 + 24
    cbz w3, .Lnameless
    ldrb w2, [x6]
    tst w2, {IS_FCNTL}
    b.ne .Lfind
    add x1, x1, {SIZE_AT}
.Ltimes:
    ldr x2, [x1], 8
    str x2, [x7, x5]
    add x5, x5, 8
    cmp x5, 16 + 24 + {SIZE_AND_TIMES}
    b.lo .Ltimes
    b .Lfind
.Lnameless:
    ldp w3, w4, [x1, {OWNER}]
    stp w2, w3, [x7, 40]
    str w4, [x7, 48]
    mov x5, 16 + 36

.Lfind:
    str xzr, [x7, x5]
    add x5, x5, 7
    and x5, x5, -8
    mov x0, 0
    mov x1, 0
    ldr x3, .Lfactor
.Lhash:
    ldr x2, [x7, x1]
    eor x0, x2, x0, ror 64 - 5
    mul x0, x0, x3
    add x1, x1, 8
    cmp x1, x5
    b.lo .Lhash
    lsr x0, x0, 64 - {SLOT_BITS}
    adr x1, .Lbase + {SLOTS}
    add x1, x1, x0, lsl 2
    // The slot is read after whatever told this thread of a write, and before its entry.
    dmb ish
    ldar w0, [x1]
    cbz w0, .Lreturn
    // x4 is the entry, and x3 walks along it.
    adr x4, .Lbase
    add x4, x4, x0
    ldrh w0, [x4]
    cmp x0, x5
    b.ne .Lreturn
    add x3, x4, 8
    mov x1, 0
.Lcompare:
    ldr x0, [x7, x1]
    ldr x2, [x3], 8
    cmp x0, x2
    b.ne .Lreturn
    add x1, x1, 8
    cmp x1, x5
    b.lo .Lcompare

    ldrsw x5, [x4, 4]
    tbnz x5, 63, .Lfail
    cmp x5, {CHECKS}
    b.eq .Lpass_and_check
    cmp x5, {READS}
    b.eq .Lbuffer
    cbnz x5, .Lpass
    ldrb w1, [x6, 5]
    cbz w1, .Lanswer
.Lbuffer:
    ldrb w1, [x6, 4]
    ldr x1, [x16, x1, lsl 3]
    cbz x1, .Lreturn
    tst x1, 0xff00000000000000
    b.ne .Lreturn
    ldrh w4, [x4, 2]
    cbnz x5, .Lread
    // The caller gets the entry's data, which is whole words, and after that the kernel's result.
    ldrb w6, [x6, 5]
    add x7, x7, .Lresult
    mov x2, 0
.Lcopy:
    cmp x2, x4
    csel x0, x3, x7, lo
    ldr x0, [x0, x2]
    str x0, [x1, x2]
    add x2, x2, 8
    cmp x2, x6, lsl 3
    b.lo .Lcopy
    b .Lanswer

.Lread:
    mov x5, x4
.Lbyte:
    ldrb w0, [x3], 1
    strb w0, [x1], 1
    subs x4, x4, 1
    b.ne .Lbyte
    b .Lanswer

.Lpass:
    ldr w8, [x7]
    ldp x0, x1, [x16]
    ldr x2, [x16, 16]
    adr x4, .Lpassed
    b .Lpassed_call
.Lpassed:
    mov x5, x0
    b .Lanswer

    // x3 is the entry's data. The descriptor is an open's result, or a listing's argument.
.Lpass_and_check:
    ldr w8, [x7]
    ldp x0, x1, [x16]
    ldr x2, [x16, 16]
    adr x4, .Lmade
    b .Lpassed_call
.Lmade:
    tbnz x0, 63, .Lreturn
    mov x5, x0
    ldrb w1, [x6]
    tst w1, {MAKES_DESCRIPTOR}
    ldr x1, [x16]
    csel x0, x0, x1, ne
    add x1, x7, .Lresult
    mov x8, {SYS_fstat}
    adr x4, .Lcheck
    b .Lown_fstat
.Lcheck:
    ldr x2, [x3], 8
    add x1, x1, x2
    ldp x1, x2, [x1]
    ldp x3, x4, [x3]
    cmp x0, 0
    ccmp x1, x3, 0, eq
    ccmp x2, x4, 0, eq
    b.eq .Lanswer
    ldrb w1, [x6]
    tst w1, {MAKES_DESCRIPTOR}
    b.eq .Lreport
    // The tracer takes the fault, and ends the run.
    adr x0, .Lbase
    str xzr, [x0]
    // The run itself may have changed the folder. The tracer judges that by a listing with no room.
.Lreport:
    ldr w8, [x7]
    ldp x0, x1, [x16]
    mov x2, 0
    svc 0
    b .Lanswer

    // An open fails for lack of a descriptor first. So does this call, which then fails for its pointer.
.Lfail:
    ldrb w1, [x6]
    tst w1, {MAKES_DESCRIPTOR}
    b.eq .Lanswer
    mov x0, 0
    mov x1, {SOCK_STREAM}
    mov x2, 0
    mov x3, 0
    mov x8, {SYS_socketpair}
    svc 0
    cmn x0, {EFAULT}
    b.ne .Lreturn

.Lanswer:
    mov x0, x5
    add x16, x17, {TO_ANSWERED}
    b .Lrestore
.Lreturn:
    ldur x0, [sp, .Lsaved]
    mov x16, x17
.Lrestore:
    ldur x1, [sp, .Lsaved + 80]
    msr nzcv, x1
    ldp x1, x2, [sp, .Lsaved + 8]
    ldp x3, x4, [sp, .Lsaved + 24]
    ldur x5, [sp, .Lsaved + 40]
    ldp x8, x6, [sp, .Lsaved + 56]
    ldur x7, [sp, .Lsaved + 72]
    // Unlike `br`, this needs no landing pad in a library that is guarded by BTI.
    ret x16

.balign 8
.Lfactor:
    .quad {HASH_FACTOR}

// The filter lets an fstat pass from here. Making it twice does no harm.
.org .Lbase + {AFTER_OWN_FSTAT} - 4
.Lown_fstat:
    svc 0
    br x4

// And from here an open to read, a listing or a record lock. Those cannot be made twice, so the
// word that stood for no argument tells the tracer of the result.
.org .Lbase + {AFTER_PASSED_CALL} - 4
.Lpassed_call:
    svc 0
    add x1, x0, 1
    str x1, [x16, 8 * {NO_ARGUMENT}]
    br x4

// Runs before the loader, with the base in x3 and every other register zero. The tracer answers the
// open with the stub's file.
toolahead_bootstrap:
    mov x8, {SYS_openat}
    svc 0
    mov x4, x0
    mov x0, x3
    mov x1, {SIZE}
    mov x2, {PROTECTION}
    mov x3, ({MAPPING}) & 0xffff
    movk x3, ({MAPPING}) >> 16, lsl 16
    mov x8, {SYS_mmap}
    svc 0
    mov x0, x4
    mov x8, {SYS_close}
    svc 0
    mov x0, 0
    mov x1, 0
    mov x2, 0
    mov x3, 0
    mov x4, 0
    mov x8, 0
toolahead_stub_end:
.popsection
