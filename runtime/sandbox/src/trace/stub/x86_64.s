# The tracer only copies this code, so it is data here. code.rs has the constants.
.pushsection .rodata.toolahead_stub, "a"
.globl toolahead_stub, toolahead_bootstrap, toolahead_stub_end
.hidden toolahead_stub, toolahead_bootstrap, toolahead_stub_end

toolahead_stub:
.Lbase:
# The filter lets an fstat or a record lock pass from here.
.Lown_call:
    syscall
    ret

# Entered by a jump, with the registers set for a call and r11 at its `syscall` instruction.
# It jumps back to that instruction, or past it with the result in rax.
.org .Lbase + {LOOK_UP}
    cmp rax, {NUMBERS}
    jae .Lleave
    lea rcx, [rip + .Lbase + {SHAPES}]
    lea rcx, [rcx + 8 * rax]
    cmp byte ptr [rcx], 0
    je .Lleave

    # Below the caller's red zone: r11 at rbp + 80, rax at rbp + 72, and the arguments from rbp on.
    lea rsp, [rsp - 128]
    push r11
    push rax
    push rbx
    push rbp
    push 0
    push r9
    push r8
    push r10
    push rdx
    push rsi
    push rdi
    mov rbp, rsp
    # rbx is the shape. The key is built at rsp, with its length in edx, and the result above it.
    mov rbx, rcx
    sub rsp, {LONGEST_KEY} + 256

    mov [rsp], eax
    movzx ecx, byte ptr [rbx + 2]
    mov ecx, [rbp + 8 * rcx]
    mov [rsp + 4], ecx
    movzx ecx, byte ptr [rbx + 3]
    mov ecx, [rbp + 8 * rcx]
    mov [rsp + 8], ecx
    movzx ecx, byte ptr [rbx + 1]
    cmp ecx, {NO_ARGUMENT}
    je .Ldescriptor
    mov rsi, [rbp + 8 * rcx]
    test rsi, rsi
    jz .Lreturn
    movzx eax, byte ptr [rsi]
    test eax, eax
    jz .Ldescriptor
    cmp eax, '/'
    jne .Lreturn
    mov edx, 12
.Lpath:
    mov [rsp + rdx], al
    inc edx
    cmp edx, {LONGEST_KEY} - 8
    ja .Lreturn
    movzx eax, byte ptr [rsi + rdx - 12]
    test eax, eax
    jnz .Lpath
    jmp .Lfind

    # The key has its device, inode and link count; with no link, its mode, owner and group too.
.Ldescriptor:
    test byte ptr [rbx], {MAY_NAME_DESCRIPTOR}
    jz .Lreturn
    test byte ptr [rbx], {IS_FCNTL}
    jz .Lidentify
    cmp dword ptr [rbp + 8], {F_SETLK}
    jne .Lreturn
.Lidentify:
    lea rsi, [rsp + {LONGEST_KEY}]
    mov eax, {SYS_fstat}
    call .Lown_call
    test rax, rax
    jnz .Lreturn
    mov [rsp + 12], eax
    mov edx, 16 + 24
    cmp qword ptr [rsi + 16], 0
    jne .Lidentified
    mov edx, 16 + 36
.Lidentified:
    lea rdi, [rsp + 16]
    mov ecx, 5
    rep movsq

.Lfind:
    mov qword ptr [rsp + rdx], 0
    add edx, 7
    and edx, -8
    xor eax, eax
    xor ecx, ecx
    movabs rsi, {HASH_FACTOR}
.Lhash:
    rol rax, 5
    xor rax, [rsp + rcx]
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
    mov rax, [rsp + rcx]
    cmp rax, [r8 + rcx + 8]
    jne .Lreturn
    add ecx, 8
    cmp ecx, edx
    jb .Lcompare

    movsxd r9, dword ptr [r8 + 4]
    test r9, r9
    js .Lfail
    jnz .Lpass
    # The entry's data goes over the start of the result, and that to the caller.
    lea rsi, [r8 + rdx + 8]
    lea rdi, [rsp + {LONGEST_KEY}]
    movzx ecx, word ptr [r8 + 2]
    rep movsb
    movzx ecx, byte ptr [rbx + 4]
    mov rdi, [rbp + 8 * rcx]
    test rdi, rdi
    jz .Lreturn
    lea rsi, [rsp + {LONGEST_KEY}]
    movzx ecx, byte ptr [rbx + 5]
    rep movsq
    jmp .Lanswer

.Lpass:
    mov eax, [rsp]
    mov rdi, [rbp]
    mov rsi, [rbp + 8]
    mov rdx, [rbp + 16]
    call .Lown_call
    mov r9, rax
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
    mov [rbp + 72], r9
    add qword ptr [rbp + 80], 2
.Lreturn:
    mov rsp, rbp
    pop rdi
    pop rsi
    pop rdx
    pop r10
    pop r8
    pop r9
    pop rcx
    pop rbp
    pop rbx
    pop rax
    pop r11
    lea rsp, [rsp + 128]
.Lleave:
    jmp r11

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
