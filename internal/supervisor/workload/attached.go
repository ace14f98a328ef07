package workload

import (
	"agentwall/internal/control"
	"agentwall/internal/enforcer"
	"agentwall/internal/linux/cgroup"
)

// attached is the workload of `agentwall attach`: a cgroup that someone else made, and whose processes outlive the wall.
type attached struct {
	path   string
	owner  control.Identity
	cgroup *cgroup.Cgroup
}

func (a *attached) Owner() control.Identity { return a.owner }

func (a *attached) Prepare(status *control.Status, _ *enforcer.Rules) (subject enforcer.Subject, err error) {
	if a.cgroup, err = cgroup.Open(a.path); err != nil {
		return subject, err
	}
	status.Cgroup = a.cgroup.Path()
	return enforcer.Subject{Cgroup: a.cgroup.File(), ResolvConf: resolvConf, HostsFile: hostsFile}, nil
}

func (a *attached) Walled(name string) error { return a.cgroup.Mark(name) }

func (*attached) Sealed() bool                                  { return false }
func (*attached) Start(*control.Status, *control.Message) error { return nil }
func (*attached) Exited() <-chan Exit                           { return nil }
func (*attached) Signal(control.Signal) bool                    { return false }
func (*attached) Stop(bool, func() error) Exit                  { return Exit{} }
func (*attached) Close()                                        {}
