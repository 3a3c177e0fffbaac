#include "server/security/self_signed_certificate.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

namespace rankfold {
namespace {

// "" if `write` fails.
std::string Pem(const auto& write) {
  const std::unique_ptr<BIO, int (*)(BIO*)> out(BIO_new(BIO_s_mem()), BIO_free);
  if (write(out.get()) != 1) return "";
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(out.get(), &text);
  return {text, size};
}

}  // namespace

absl::StatusOr<SelfSignedCertificate> SelfSignedCertificate::Make(
    const std::string& name) {
  constexpr int kDay = 24 * 3600;
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> owned(X509_new(), X509_free);
  X509* made = owned.get();
  X509_NAME* subject = X509_get_subject_name(made);
  X509_NAME_add_entry_by_txt(
      subject, "CN", MBSTRING_ASC,
      reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(made, subject);
  ASN1_INTEGER_set(X509_get_serialNumber(made), 1);
  // A node's clock may be behind.
  X509_time_adj_ex(X509_getm_notBefore(made), 0, -kDay, nullptr);
  X509_time_adj_ex(X509_getm_notAfter(made), 20 * 365, 0, nullptr);
  if (key == nullptr || X509_set_pubkey(made, key.get()) != 1 ||
      X509_sign(made, key.get(), EVP_sha256()) == 0) {
    return absl::InternalError(
        "OpenSSL cannot make a certificate for the workers");
  }
  const std::string certificate =
      Pem([&](BIO* out) { return PEM_write_bio_X509(out, made); });
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({Pem([&](BIO* out) {
                                          return PEM_write_bio_PrivateKey(
                                              out, key.get(), nullptr, nullptr,
                                              0, nullptr, nullptr);
                                        }),
                                        certificate});
  return SelfSignedCertificate{certificate,
                               grpc::SslServerCredentials(options)};
}

}  // namespace rankfold
