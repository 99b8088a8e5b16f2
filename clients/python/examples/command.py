"""Leases a VM of the image that is named on the command line, and runs two commands in it."""

import sys

from rewarm_client import Client

with Client() as client:
    vm = client.lease(target={"image": sys.argv[1]}, ttl="10m")["id"]
    try:
        client.write_file(vm, b"print(6 * 7)", path="/tmp/answer.py")
        print(client.exec(vm, argv=["python3", "/tmp/answer.py"])["stdout"], end="")

        with client.exec_stream(vm, argv=["tr", "a-z", "A-Z"]) as stream:
            stream.send(b"streamed\n")
            stream.close_input()
            for event in stream:
                if event["type"] == "stdout":
                    print(event["data"].decode(), end="")
            print("exit status", stream.result()["status"])
    finally:
        client.remove_vm(vm)
