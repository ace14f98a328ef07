package policy_test

import (
	"fmt"
	"log"

	"agentwall/policy"
)

func mustLoad(name, rules string) *policy.Policy {
	p, err := policy.Load(policy.Source{Name: name, Data: []byte(rules)})
	if err != nil {
		log.Fatal(err)
	}
	return p
}

func Example() {
	p, err := policy.Load(policy.Source{Name: "team.policy", Data: []byte("allow example.com\n")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Lookup("example.com").Action)

	denied := p.Connect(policy.Dial{Proto: policy.TCP, Host: "example.com", Port: 22})
	fmt.Printf("%s (%s); to permit: %s\n", denied.Action, denied.Reason, denied.Hint)
	// Output:
	// allow
	// deny (not_allowed); to permit: allow tcp://example.com:22
}

func ExampleLoad_mistake() {
	_, err := policy.Load(policy.Source{Name: "team.policy", Data: []byte("# agents\nuse cluade\n")})
	fmt.Println(err)
	// Output: team.policy:2: unknown preset "cluade"
}

func ExamplePolicy_Request() {
	p := mustLoad("team.policy", "ask https://office.example.com\ndeny DELETE https://office.example.com\n")
	for _, method := range []string{"GET", "POST", "DELETE"} {
		d := p.Request(policy.Request{Method: method, Scheme: "https", Host: "office.example.com", Path: "/orders/7"})
		fmt.Println(method, d.Action)
	}
	// Output:
	// GET allow
	// POST ask
	// DELETE deny
}

func ExamplePolicy_Under() {
	p := mustLoad("mine", "allow *\n").Under(mustLoad("ceiling", "allow *.example.com\n"))
	fmt.Println(p.Lookup("docs.example.com").Action)
	fmt.Println(p.Lookup("example.org").Reason)
	// Output:
	// allow
	// ceiling
}
