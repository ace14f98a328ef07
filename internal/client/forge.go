package client

import (
	"fmt"
	"net/url"
	"strings"

	"agentwall/policy"
)

// forgeHelper hands git the placeholder in a variable. Of the common forges only Bitbucket minds the user name.
const forgeHelper = `!f() { test "$1" = get && test -n "$%[1]s" && printf 'username=x-token-auth\npassword=%%s\n' "$%[1]s"; :; }; f`

// forgeSettings is like gitSettings, for the hosts of each secret whose name starts with GIT_TOKEN.
func forgeSettings(rules *policy.Policy) (settings []string) {
	for _, line := range rules.SecretLines() {
		words := strings.Fields(line) // secret NAME TARGET …
		if len(words) < 3 || !strings.HasPrefix(words[1], "GIT_TOKEN") {
			continue
		}
		target, err := url.Parse(words[2])
		if err != nil || target.Scheme != "https" || strings.Contains(target.Host, "*") {
			continue
		}
		origin, host := "https://"+target.Host, target.Hostname()
		settings = append(settings, "credential."+origin+".helper", "", "credential."+origin+".helper", fmt.Sprintf(forgeHelper, words[1]))
		if rules.Connect(policy.Dial{Proto: policy.TCP, Host: host, Port: 22}).Action == policy.Deny {
			for _, remote := range []string{"git@" + host + ":", "ssh://git@" + host + "/", "ssh://git@" + host + ":22/"} {
				settings = append(settings, "url."+origin+"/.insteadOf", remote)
			}
		}
	}
	return settings
}
