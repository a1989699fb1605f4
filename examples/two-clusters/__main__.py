"""Two clusters, of which one gets the other's address. They run on this machine, or on AWS with `aws:region` set."""

import pulumi

import skystack

settings = pulumi.Config()
port = settings.get("port", "8080")
infra, bucket, config, options = "local", "no bucket", None, None

if pulumi.Config("aws").get("region"):
    import network

    infra, bucket, config = "aws", network.bucket.id, {"aws": {"vpc_name": network.vpc.id}}
    # So that a destroy removes the subnet and its route only after the nodes.
    options = pulumi.ResourceOptions(depends_on=[network.link])

server = skystack.Cluster(
    "server",
    task="server.yaml",
    envs={"HOST": "127.0.0.1" if infra == "local" else "0.0.0.0", "PORT": port, "GREETING": "hello"},
    overrides={"infra": infra, "ports": port},
    config=config,
    opts=options,
)
pulumi.export("url", server.endpoints[port])

client = skystack.Cluster(
    "client",
    task=skystack.Task(resources={"infra": infra}, workdir=".", run="python3 client.py"),
    envs={"SERVER": server.endpoints[port], "BUCKET": bucket},
    config=config,
    wait=True,
    opts=options,
)
