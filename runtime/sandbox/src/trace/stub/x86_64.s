# The tracer only copies this code, so it is data here. code.rs and x86_64.rs have the constants.
.pushsection .rodata.toolahead_stub, "a"
.globl toolahead_stub, toolahead_bootstrap, toolahead_stub_end
.hidden toolahead_stub, toolahead_bootstrap, toolahead_stub_end

toolahead_stub:
.Lbase:
# Entered by a jump, with the registers set for a call and r11 at its `syscall` instruction.
# It jumps back to that instruction, or past it with the result in rax.
#
# rsp never moves, and the saved registers never change. So at any instruction the tracer can put
# the thread back at that `syscall`, which it does before a signal's handler would use the stack.
.set .Lsaved, -{SAVED_BELOW}
.set .Lresult, .Lsaved - 256
.set .Lkey, .Lresult - {LONGEST_KEY}
    cmp rax, {NUMBERS}
    jae .Lleave
    lea rcx, [rip + .Lbase + {SHAPES}]
    lea rcx, [rcx + 8 * rax]
    cmp byte ptr [rcx], 0
    jne .Lsave
.Lleave:
    jmp r11
.Lsave:
    mov [rsp + .Lsaved], rdi
    mov [rsp + .Lsaved + 8], rsi
    mov [rsp + .Lsaved + 16], rdx
    mov [rsp + .Lsaved + 24], r10
    mov [rsp + .Lsaved + 32], r8
    mov [rsp + .Lsaved + 40], r9
    mov qword ptr [rsp + .Lsaved + 8 * {NO_ARGUMENT}], 0
    mov [rsp + .Lsaved + 56], rbx
    mov [rsp + .Lsaved + 64], rax
    mov [rsp + .Lsaved + 72], r11
.org .Lbase + {ALL_SAVED}, 0x90

    # rbx is the shape, and edx the length of the key.
    mov rbx, rcx
    mov [rsp + .Lkey], eax
    movzx ecx, byte ptr [rbx + 2]
    mov ecx, [rsp + .Lsaved + 8 * rcx]
    mov [rsp + .Lkey + 4], ecx
    movzx ecx, byte ptr [rbx + 3]
    mov ecx, [rsp + .Lsaved + 8 * rcx]
    mov [rsp + .Lkey + 8], ecx
    movzx ecx, byte ptr [rbx + 1]
    cmp ecx, {NO_ARGUMENT}
    je .Ldescriptor
    mov rsi, [rsp + .Lsaved + 8 * rcx]
    test rsi, rsi
    jz .Lreturn
    movzx eax, byte ptr [rsi]
    test eax, eax
    jz .Ldescriptor
    cmp eax, '/'
    jne .Lreturn
    mov edx, 12
.Lpath:
    mov [rsp + .Lkey + rdx], al
    inc edx
    cmp edx, {LONGEST_KEY} - 8
    ja .Lreturn
    movzx eax, byte ptr [rsi + rdx - 12]
    test eax, eax
    jnz .Lpath
    jmp .Lfind

    # The key has its device, inode and link count. With no link, its mode, owner and group follow;
    # otherwise its size and times, unless the call is a lock.
.Ldescriptor:
    test byte ptr [rbx], {MAY_NAME_DESCRIPTOR}
    jz .Lreturn
    test byte ptr [rbx], {IS_FCNTL}
    jz .Lidentify
    cmp dword ptr [rsp + .Lsaved + 8], {F_SETLK}
    jne .Lreturn
.Lidentify:
    lea rsi, [rsp + .Lresult]
    mov eax, {SYS_fstat}
    lea r10, [rip + .Lstatted]
    jmp .Lown_fstat
.Lstatted:
    test rax, rax
    jnz .Lreturn
    mov [rsp + .Lkey + 12], eax
    lea rdi, [rsp + .Lkey + 16]
    mov ecx, 5
    rep movsq
    mov edx, 16 + 36
    cmp qword ptr [rsp + .Lresult + 16], 0
    je .Lfind
    mov edx, 16 + 24
    test byte ptr [rbx], {IS_FCNTL}
    jnz .Lfind
    lea rsi, [rsp + .Lresult + {SIZE_AT}]
    lea rdi, [rsp + .Lkey + 16 + 24]
    mov ecx, {SIZE_AND_TIMES} / 8
    rep movsq
    add edx, {SIZE_AND_TIMES}

.Lfind:
    mov qword ptr [rsp + .Lkey + rdx], 0
    add edx, 7
    and edx, -8
    xor eax, eax
    xor ecx, ecx
    movabs rsi, {HASH_FACTOR}
.Lhash:
    rol rax, 5
    xor rax, [rsp + .Lkey + rcx]
    imul rax, rsi
    add ecx, 8
    cmp ecx, edx
    jb .Lhash
    shr rax, 64 - {SLOT_BITS}
    lea r8, [rip + .Lbase]
    mov eax, [r8 + 4 * rax + {SLOTS}]
    test eax, eax
    jz .Lreturn
    # r8 is the entry.
    add r8, rax
    cmp dx, [r8]
    jne .Lreturn
    xor ecx, ecx
.Lcompare:
    mov rax, [rsp + .Lkey + rcx]
    cmp rax, [r8 + rcx + 8]
    jne .Lreturn
    add ecx, 8
    cmp ecx, edx
    jb .Lcompare

    movsxd r9, dword ptr [r8 + 4]
    cmp r9, {CHECKS}
    je .Lpass_and_check
    cmp r9, {READS}
    je .Lread
    test r9, r9
    js .Lfail
    jnz .Lpass
    cmp byte ptr [rbx + 5], 0
    je .Lanswer
    # The entry's data goes over the start of the result, and that to the caller.
    lea rsi, [r8 + rdx + 8]
    lea rdi, [rsp + .Lresult]
    movzx ecx, word ptr [r8 + 2]
    rep movsb
    movzx ecx, byte ptr [rbx + 4]
    mov rdi, [rsp + .Lsaved + 8 * rcx]
    test rdi, rdi
    jz .Lreturn
    lea rsi, [rsp + .Lresult]
    movzx ecx, byte ptr [rbx + 5]
    rep movsq
    jmp .Lanswer

.Lread:
    movzx ecx, byte ptr [rbx + 4]
    mov rdi, [rsp + .Lsaved + 8 * rcx]
    test rdi, rdi
    jz .Lreturn
    lea rsi, [r8 + rdx + 8]
    movzx ecx, word ptr [r8 + 2]
    mov r9, rcx
    rep movsb
    jmp .Lanswer

.Lpass:
    mov eax, [rsp + .Lkey]
    mov rdi, [rsp + .Lsaved]
    mov rsi, [rsp + .Lsaved + 8]
    mov rdx, [rsp + .Lsaved + 16]
    lea r10, [rip + .Lpassed]
    jmp .Lpassed_call
.Lpassed:
    mov r9, rax
    jmp .Lanswer

    # r8 is the entry's data. The descriptor is an open's result, or a listing's argument.
.Lpass_and_check:
    lea r8, [r8 + rdx + 8]
    mov eax, [rsp + .Lkey]
    mov rdi, [rsp + .Lsaved]
    mov rsi, [rsp + .Lsaved + 8]
    mov rdx, [rsp + .Lsaved + 16]
    lea r10, [rip + .Lmade]
    jmp .Lpassed_call
.Lmade:
    test rax, rax
    js .Lreturn
    mov r9, rax
    test byte ptr [rbx], {MAKES_DESCRIPTOR}
    cmovnz edi, eax
    lea rsi, [rsp + .Lresult]
    mov eax, {SYS_fstat}
    lea r10, [rip + .Lcheck]
    jmp .Lown_fstat
.Lcheck:
    add rsi, [r8]
    mov rcx, [r8 + 8]
    xor rcx, [rsi]
    or rax, rcx
    mov rcx, [r8 + 16]
    xor rcx, [rsi + 8]
    or rax, rcx
    jz .Lanswer
    test byte ptr [rbx], {MAKES_DESCRIPTOR}
    jz .Lreport
    # The tracer takes the fault, and ends the run.
    hlt
    # The run itself may have changed the folder. The tracer judges that by a listing with no room.
.Lreport:
    mov eax, [rsp + .Lkey]
    xor edx, edx
    syscall
    jmp .Lanswer

    # An open fails for lack of a descriptor first. So does this call, which then fails for its pointer.
.Lfail:
    test byte ptr [rbx], {MAKES_DESCRIPTOR}
    jz .Lanswer
    xor edi, edi
    mov esi, {SOCK_STREAM}
    xor edx, edx
    xor r10d, r10d
    mov eax, {SYS_socketpair}
    syscall
    cmp rax, -{EFAULT}
    jne .Lreturn

.Lanswer:
    mov rax, r9
    mov r11, [rsp + .Lsaved + 72]
    add r11, 2
    jmp .Lrestore
.Lreturn:
    mov rax, [rsp + .Lsaved + 64]
    mov r11, [rsp + .Lsaved + 72]
.Lrestore:
    mov rdi, [rsp + .Lsaved]
    mov rsi, [rsp + .Lsaved + 8]
    mov rdx, [rsp + .Lsaved + 16]
    mov r10, [rsp + .Lsaved + 24]
    mov r8, [rsp + .Lsaved + 32]
    mov r9, [rsp + .Lsaved + 40]
    mov rbx, [rsp + .Lsaved + 56]
    jmp r11

# The filter lets an fstat pass from here. Making it twice does no harm.
.org .Lbase + {AFTER_OWN_FSTAT} - 2
.Lown_fstat:
    syscall
    jmp r10

# And from here an open to read, a listing or a record lock. Those cannot be made twice, so the
# word that stood for no argument tells the tracer of the result.
.org .Lbase + {AFTER_PASSED_CALL} - 2
.Lpassed_call:
    syscall
    lea rcx, [rax + 1]
    mov [rsp + .Lsaved + 8 * {NO_ARGUMENT}], rcx
    jmp r10

# Runs before the loader, with every register zero. The tracer answers the open with the stub's file.
toolahead_bootstrap:
    movabs r10, {BASE}
    mov eax, {SYS_openat}
    syscall
    mov r8, rax
    mov rdi, r10
    mov esi, {SIZE}
    mov edx, {PROTECTION}
    mov r10d, {MAPPING}
    mov eax, {SYS_mmap}
    syscall
    mov edi, r8d
    mov eax, {SYS_close}
    syscall
    # The loader hands this to the program.
    xor edx, edx
toolahead_stub_end:
.popsection
