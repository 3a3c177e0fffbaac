from tools.nvcc import faults_in


def report(name, spilled):
    return (
        f"ptxas info    : Compiling entry function '{name}' for 'sm_80'\n"
        f"    0 bytes stack frame, {spilled} bytes spill stores, 0 bytes spill loads\n"
    )


def test_a_spill_or_an_unreadable_report_is_a_fault():
    assert faults_in(report("clean", 0)) == []
    (fault,) = faults_in(report("clean", 0) + report("spills", 8))
    assert fault.startswith("spills for sm_80")
    assert faults_in("")
    assert faults_in("Compiling entry function 'silent' for 'sm_90'")
