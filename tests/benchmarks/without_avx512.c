// Hide AVX-512, VNNI and AMX from a process, so that every library in it runs its AVX2 code.
// ONNX Runtime has no setting for that. Needs Linux, and `cpuid_fault` in /proc/cpuinfo.
//     cc -O2 -shared -fPIC without_avx512.c -o without_avx512.so
//     LD_PRELOAD=$PWD/without_avx512.so tirjit bench --sweep 1
// pytest needs `-p no:faulthandler` under it.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

// Each `cpuid` instruction faults, and is answered here with those features cleared.
static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != 0xa20f) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) b &= ~0xdc230000, c &= ~0x00005f42, d &= ~0x03c0010c;
    if (leaf == 7 && subleaf == 1) a &= ~0x00a00030, d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) perror("cannot trap cpuid"), exit(1);
}
