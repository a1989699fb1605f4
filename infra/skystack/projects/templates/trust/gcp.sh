project=$(gcloud config get-value project)
number=$(gcloud projects describe "$project" --format 'value(projectNumber)')
# Any branch can use skystack-test, so it gets no bucket, copies no disk, sets no policy, and cannot act as other accounts.
test_permissions=$(grep -Eo 'compute\.[A-Za-z.]+$' "$docs/gcp-role.yaml" |
  grep -Ev 'setIamPolicy|resourcePolicies|disks\.useReadOnly|images\.(create|delete|list)')
pool=skystack-$repository_id
gcloud iam workload-identity-pools create "$pool" --location global
gcloud iam workload-identity-pools providers create-oidc github --location global --workload-identity-pool "$pool" \
  --issuer-uri https://token.actions.githubusercontent.com \
  --attribute-mapping google.subject=assertion.sub,attribute.environment=assertion.environment \
  --attribute-condition "assertion.repository_id == '$repository_id'"
pool=projects/$number/locations/global/workloadIdentityPools/$pool
# A project needs this once. It fails if it is there already.
gcloud iam roles create skystack --project "$project" --file "$docs/gcp-role.yaml" --quiet || true
gcloud iam roles create "skystack_test_$repository_id" --project "$project" --permissions "${test_permissions//$'\n'/,}" --quiet
# The test's nodes run as this account, which has no role.
node=skystack-node-$repository_id@$project.iam.gserviceaccount.com
gcloud iam service-accounts create "${node%@*}"
for environment in skystack skystack-test; do
  account=$environment-$repository_id@$project.iam.gserviceaccount.com
  gcloud iam service-accounts create "${account%@*}"
  # A new account takes up to a minute to be known everywhere.
  sleep 60
  gcloud iam service-accounts add-iam-policy-binding "$account" --role roles/iam.workloadIdentityUser \
    --member "principalSet://iam.googleapis.com/$pool/attribute.environment/$environment"
  if [ "$environment" = skystack ]; then
    role=skystack
  else
    role=skystack_test_$repository_id
    gcloud iam service-accounts add-iam-policy-binding "$node" --role roles/iam.serviceAccountUser \
      --member "serviceAccount:$account"
    echo "For the environment $environment, SKYSTACK_GCP_NODE_ACCOUNT is $node"
  fi
  gcloud projects add-iam-policy-binding "$project" --member "serviceAccount:$account" \
    --role "projects/$project/roles/$role" --condition None
  echo "For the environment $environment, SKYSTACK_GCP_ACCOUNT is $account"
done
echo "SKYSTACK_GCP_PROJECT is $project, and SKYSTACK_GCP_PROVIDER is $pool/providers/github"
