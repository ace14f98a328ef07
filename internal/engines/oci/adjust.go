package oci

import (
	"encoding/json"
	"errors"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"agentwall/internal/engines"
)

// An object is a JSON object that keeps the members which we do not touch, and may not know, as they are.
type object map[string]json.RawMessage

// change has edit alter one member, which starts as its zero value if it is absent.
func change[T any](o object, key string, edit func(*T) error) (err error) {
	var value T
	if raw, ok := o[key]; ok {
		if err := json.Unmarshal(raw, &value); err != nil {
			return err
		}
	}
	if err = edit(&value); err == nil {
		o[key], err = json.Marshal(value)
	}
	return err
}

func changeFile(file string, edit func(object) error) error {
	var o object
	if err := engines.ReadJSON(file, &o); err != nil {
		return err
	}
	if o == nil {
		return errors.New(file + " holds no object")
	}
	if err := edit(o); err != nil {
		return err
	}
	return writeJSON(file, o)
}

func writeJSON[T any](file string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

func adjustConfig(file string, order engines.Order) error {
	return changeFile(file, func(config object) error {
		return errors.Join(
			change(config, "process", func(process *object) error { return adjustProcess(*process, order) }),
			change(config, "mounts", func(mounts *[]json.RawMessage) error {
				mount, err := json.Marshal(engines.TrustMount())
				*mounts = append(*mounts, mount)
				return err
			}),
		)
	})
}

// adjustExec is needed since an exec brings capabilities and variables of its own.
func adjustExec(file string, order engines.Order) error {
	if file == "" {
		return errors.New("exec needs --process")
	}
	return changeFile(file, func(process object) error { return adjustProcess(process, order) })
}

func adjustProcess(process object, order engines.Order) error {
	return errors.Join(
		change(process, "env", func(env *[]string) error {
			*env = order.Environ(*env)
			return nil
		}),
		change(process, "capabilities", func(held **specs.LinuxCapabilities) error {
			if c := *held; c != nil {
				for _, set := range []*[]string{&c.Bounding, &c.Effective, &c.Permitted, &c.Inheritable, &c.Ambient} {
					*set = slices.DeleteFunc(*set, func(name string) bool { return name == engines.RawSockets })
				}
			}
			return engines.CheckCapabilities(*held)
		}),
	)
}
