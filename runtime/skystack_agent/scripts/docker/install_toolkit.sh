# Installs NVIDIA's container toolkit, from NVIDIA's repository if the system's lack it.
# shellcheck shell=sh

# include docker/apt
install nvidia-container-toolkit && exit
from=https://nvidia.github.io/libnvidia-container key=/usr/share/keyrings/skystack-nvidia.asc
curl -fsSL -m 60 -o $key $from/gpgkey || exit
echo "deb [signed-by=$key] $from/stable/deb/\$(ARCH) /" > /etc/apt/sources.list.d/skystack-nvidia.list
install nvidia-container-toolkit
