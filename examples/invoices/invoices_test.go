package main

import (
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/mail"
)

func TestAPaymentIsMailedOnce(t *testing.T) {
	kit := gatetest.New(t, gatetest.Config{})
	kit.Exec(schema)
	sender, err := mail.New(mail.Config{URL: "smtp://127.0.0.1", From: "billing@example.com"})
	if err != nil {
		t.Fatal(err)
	}
	s, err := define(kit.Gate, sender)
	if err != nil {
		t.Fatal(err)
	}
	acme := writegate.Request{Actor: writegate.User("u1"), Tenant: "acme", IdempotencyKey: "k1"}
	globex := writegate.Request{Actor: writegate.User("u2"), Tenant: "globex", IdempotencyKey: "k1"}

	invoice := Invoice{Number: "7", Email: "customer@example.com", Cents: 1250}
	gatetest.Do(t, s.create, acme, invoice)
	gatetest.Refused(t, s.create, writegate.Request{Actor: acme.Actor, Tenant: "acme"}, invoice, "number_taken")
	gatetest.Refused(t, s.pay, globex, Payment{Number: "7"}, writegate.CodeNotFound)
	gatetest.Do(t, s.pay, acme, Payment{Number: "7"})
	gatetest.Do(t, s.pay, acme, Payment{Number: "7"}) // The same key, so a replay.

	kit.CrashAt("mail", gatetest.AfterRecord)
	kit.Drain()

	sent := kit.Effects()
	if len(sent) != 1 || sent[0].Payload.(mail.Message).Subject != "Receipt for invoice 7" {
		t.Fatalf("got %+v, want one receipt", sent)
	}
}
