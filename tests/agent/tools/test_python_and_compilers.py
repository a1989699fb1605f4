"""A named Python, nvcc and the compilers, on a node that is equipped as a VM is. The rig tests what needs root."""

import json
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from skystack.errors import InputError
from support.conda import INSTALLER

ASK = "python -c 'import sys; print(*sys.version_info[:2])'"
# As conda-forge's packages lay them out.
CREATE = """\
#!/bin/sh
echo "$@" >> ~/creates
while [ "$1" != -p ]; do shift; done
case $3 in
python=3.8) mkdir -p "$2/bin"; printf '#!/bin/sh\\necho 3 8\\n' | tee "$2/bin/pip" > "$2/bin/python"
  chmod +x "$2"/bin/*;;
cuda-version*)
  mkdir -p "$2/bin" "$2/targets/x86_64-linux/include" "$2/targets/x86_64-linux/lib"
  : > "$2/targets/x86_64-linux/include/cuda.h"
  printf '#!/bin/sh\\necho "%s"\\n' "$3" > "$2/bin/nvcc"; chmod +x "$2/bin/nvcc";;
*) echo "PackagesNotFoundError: $3"; exit 1;;
esac
"""
NVIDIA_SMI = """\
#!/bin/sh
[ $# = 0 ] || { echo "$COMPUTE_CAP"; exit; }
echo "| NVIDIA-SMI 580.178.04             Driver Version: 580.178.04     CUDA Version: 13.0     |"
"""


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def envs(node, tmp_path):
    """The node has uv, which may fetch nothing, and can get a conda."""
    (tmp_path / "inside/bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    program(tmp_path / "create", CREATE)
    (tmp_path / "installer.sh").write_text(f'{INSTALLER}cp {tmp_path}/create "$3/bin/conda"')
    return {"SKYSTACK_CONDA_INSTALLER": (tmp_path / "installer.sh").as_uri(), "UV_PYTHON_DOWNLOADS": "never"}


def equip(node, tmp_path):
    (node.home / ".profile").write_text(". ~/.bashrc\n")
    (node.home / ".bashrc").write_text(f"PATH=$PATH:{tmp_path}/inside/bin\n")
    node.agent.equip()


def login(node, command):
    return subprocess.check_output(node.transport.shell(f". ~/.bashrc; {command}"), text=True)


def test_a_named_python_comes_from_conda_if_need_be_and_stays_for_later_jobs_and_logins(node, envs, tmp_path):
    equip(node, tmp_path)
    usual = node.run(ASK)
    assert node.run(ASK, envs=envs | {"SKYSTACK_PYTHON": usual.strip().replace(" ", ".")}) == usual

    node.agent.begin_setup([], python="3.8")
    node.agent.mark(node.marker)
    output = node.run(f"{ASK}; pip --version", envs=envs)
    assert output == "skystack: installing Python 3.8\n3 8\n3 8\n"
    assert (node.run(ASK), login(node, ASK), node.agent.condition().python) == ("3 8\n", "3 8\n", "3.8")
    # What sshd does to start the agent.
    as_agent = subprocess.check_output(
        node.transport.shell('BASH_EXECUTION_STRING="python3 -I -S x"; . ~/.bashrc; ' + ASK)
    )
    assert as_agent.decode() == usual

    failure = node.run("echo ran", envs=envs | {"SKYSTACK_PYTHON": "3.99"})
    assert failure.endswith("conda: PackagesNotFoundError: python=3.99\n")
    assert node.statuses()[-1] == "FAILED"
    with pytest.raises(InputError, match=r"such as 3.10 .* not '3.1'"):
        node.submit("true", envs={"SKYSTACK_PYTHON": "3.1"})
    node.mount({})
    assert (node.run(ASK), login(node, ASK)) == (usual, usual)


def test_uv_installs_a_named_python_even_on_a_local_node_and_pip_may_change_it(node, envs, tmp_path):
    program(tmp_path / "python/bin/python3.8", "#!/bin/sh\necho 3 8\n")
    (library := tmp_path / "python/lib/python3.8").mkdir(parents=True)
    settings = "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n"
    (library / "_sysconfigdata__linux.py").write_text(settings)
    with tarfile.open(archive := tmp_path / "python.tar.gz", "w:gz") as packed:
        packed.add(tmp_path / "python", "python")
    download = {"name": "cpython", "arch": {"family": platform.machine()}, "os": "linux", "libc": "gnu"}
    download |= {"major": 3, "minor": 8, "patch": 20, "url": archive.as_uri()}
    (tmp_path / "downloads.json").write_text(json.dumps({"3.8": download}))
    envs |= {"UV_PYTHON_DOWNLOADS": "manual", "UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "downloads.json")}
    script = f'{ASK}; ls "$(dirname "$(command -v python)")/../lib/python3.8"'
    output = node.run(script, envs=envs | {"SKYSTACK_PYTHON": "3.8"})
    assert output == "skystack: installing Python 3.8\n3 8\n_sysconfigdata__linux.py\n"


@pytest.mark.parametrize(("compute_cap", "versions"), [("9.0", ">=13,<=13.0"), ("7.0", ">=12,<=12.9")])
def test_nvcc_suits_the_driver_and_is_installed_once_when_a_build_needs_it(node, envs, tmp_path, compute_cap, versions):
    equip(node, tmp_path)
    program(tmp_path / "gpu/nvidia-smi", NVIDIA_SMI)
    program(tmp_path / "gpu/g++", '#!/bin/sh\n[ "$1" = --version ] || ls "${1#-I}"\n')
    program(tmp_path / "own/bin/nvcc", "#!/bin/sh\necho own\n")
    (tmp_path / "own/targets/x86_64-linux/include/own.h").mkdir(parents=True)
    tools = node.home / ".skystack-node/tools"
    # This machine may have a toolkit.
    for path in tools / "build.sh", tools / "cuda/bin/nvcc":
        path.write_text(path.read_text().replace("/usr/local/cuda", str(tmp_path / "nowhere")))
    script = f"""
        PATH={tmp_path}/gpu:/usr/bin:/bin:{tools}/last; unset CUDA_HOME; . {tools}/build.sh; exec 2>/dev/null
        ls ~/creates
        g++ -I$CUDA_HOME/include & g++ -I$CUDA_HOME/include; wait
        nvcc; $CUDA_HOME/bin/nvcc; wc -l < ~/creates
        PATH={tmp_path}/own/bin:$PATH; $CUDA_HOME/bin/nvcc; ls $CUDA_HOME/include
    """
    output = node.run(script, envs=envs | {"COMPUTE_CAP": compute_cap})
    assert output.split() == ["cuda.h"] * 2 + [f"cuda-version{versions}"] * 2 + ["1", "own", "own.h"]
