package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/mail"
)

var errNumberTaken = &writegate.Error{Code: "number_taken", Status: http.StatusConflict, Message: "An invoice has this number already."}

type Invoice struct {
	Number string `json:"number"`
	Email  string `json:"email"`
	Cents  int64  `json:"cents"`
}

type Payment struct {
	Number string `json:"-" path:"number"`
}

type service struct {
	create  *writegate.Action[Invoice, Invoice]
	pay     *writegate.Action[Payment, Invoice]
	receipt *writegate.TurnType[Invoice, mail.Receipt]
	sender  *mail.Sender
}

func define(gate *writegate.Gate, sender *mail.Sender) (*service, error) {
	s := &service{sender: sender}
	var errs [3]error
	s.create, errs[0] = writegate.Define(gate, writegate.Spec[Invoice, Invoice]{
		Name:      "invoice.create",
		Parse:     checkInvoice,
		Authorize: writegate.Anyone[Invoice], // Any caller whom the authenticator knows.
		Execute:   insertInvoice,
	})
	s.pay, errs[1] = writegate.Define(gate, writegate.Spec[Payment, Invoice]{
		Name:        "invoice.pay",
		Resource:    func(p Payment) writegate.Resource { return writegate.Resource{Type: "invoice", ID: p.Number} },
		Authorize:   writegate.Anyone[Payment],
		Idempotency: &writegate.Idempotency[Payment]{Required: true},
		Execute:     s.markPaid,
	})
	s.receipt, errs[2] = writegate.DefineTurn(gate, writegate.TurnSpec[Invoice, mail.Receipt]{
		Name: "invoice.receipt",
		Run:  s.mailReceipt,
	})
	return s, errors.Join(errs[:]...)
}

func checkInvoice(_ context.Context, _ *writegate.Call, inv *Invoice) error {
	var errs []error
	if inv.Number == "" || len(inv.Number) > 32 {
		errs = append(errs, writegate.Invalid("number", "Give a number of 1 to 32 bytes."))
	}
	if inv.Cents <= 0 {
		errs = append(errs, writegate.Invalid("cents", "Give a positive amount."))
	}
	if receiptFor(*inv).Validate() != nil {
		errs = append(errs, writegate.Invalid("email", "Give a mail address."))
	}
	return errors.Join(errs...)
}

func insertInvoice(ctx context.Context, call *writegate.Call, inv Invoice) (Invoice, error) {
	err := call.Tx().QueryRowContext(ctx, `INSERT INTO invoices (tenant_id, number, email, cents)
		VALUES (current_tenant(), $1, $2, $3)
		ON CONFLICT DO NOTHING RETURNING number`, inv.Number, inv.Email, inv.Cents).Scan(&inv.Number)
	if errors.Is(err, sql.ErrNoRows) {
		return inv, errNumberTaken
	}
	return inv, err
}

func (s *service) markPaid(ctx context.Context, call *writegate.Call, p Payment) (Invoice, error) {
	inv := Invoice{Number: p.Number}
	err := call.Tx().QueryRowContext(ctx, `UPDATE invoices SET paid = true
		WHERE tenant_id = current_tenant() AND number = $1 AND NOT paid
		RETURNING email, cents`, p.Number).Scan(&inv.Email, &inv.Cents)
	if errors.Is(err, sql.ErrNoRows) {
		return inv, writegate.CodeNotFound
	}
	if err != nil {
		return inv, err
	}
	_, err = s.receipt.Start(ctx, call, inv, writegate.StartOptions{})
	return inv, err
}

func (s *service) mailReceipt(ctx context.Context, t *writegate.Turn, inv Invoice) (mail.Receipt, error) {
	return writegate.Perform(ctx, t, "mail", s.sender.Message(receiptFor(inv)))
}

func receiptFor(inv Invoice) mail.Message {
	return mail.Message{
		To:      []string{inv.Email},
		Subject: "Receipt for invoice " + inv.Number,
		Text:    fmt.Sprintf("We have received %d.%02d. Thank you.", inv.Cents/100, inv.Cents%100),
	}
}
