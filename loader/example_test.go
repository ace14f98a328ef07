package loader_test

import (
	"fmt"
	"log"
	"os"

	"agentwall/loader"
	"agentwall/policy"
)

// This walls a cgroup with address rules, and prints what is denied. It needs root, and a cgroup that was made for it.
// Rules on names also need a DNS server on the sockets of Services.
func Example() {
	rules, err := policy.Load(policy.Flag("allow", "192.0.2.0/24"))
	if err != nil {
		log.Fatal(err)
	}
	if err := wall("/sys/fs/cgroup/example", rules); err != nil {
		log.Fatal(err)
	}
}

func wall(path string, rules *policy.Policy) error {
	cgroup, err := os.Open(path)
	if err != nil {
		return err
	}
	defer cgroup.Close()

	hooks, err := loader.Load(loader.Config{})
	if err != nil {
		return err
	}
	defer hooks.Close()
	if err := hooks.Replace(rules.Table(), nil); err != nil {
		return err
	}
	if err := hooks.Attach(cgroup); err != nil {
		return err
	}
	return hooks.Reports(func(r loader.Report) { fmt.Println("denied:", r.Comm, r.Proto, r.Dest) })
}
